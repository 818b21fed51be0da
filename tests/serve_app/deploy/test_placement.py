from collections import Counter

from serve_app.deploy.placement import place


def test_scopes_keep_to_their_replicas_and_a_hot_one_spreads():
    def home(scope, replicas):
        return next(iter(place([scope], replicas, Counter())))

    scopes, three = [f"s{n}" for n in range(600)], ("r1", "r2", "r3")
    assert min(Counter(home(scope, three) for scope in scopes).values()) > 150
    assert all(home(scope, (*three, "r4")) in (home(scope, three), "r4") for scope in scopes)
    assert len(place(["hot"] * 8, three, Counter())) == 1
    assert sorted(map(len, place(["hot"] * 64, three, Counter()).values())) == [32, 32]
