from collections import Counter

from serve_app.deploy.placement import REPLICAS, Placement, belongs_to

SCOPES, THREE = [f"s{n}" for n in range(600)], ("r1", "r2", "r3")


def home(scope, replicas=THREE):
    return next(iter(Placement().place([scope], replicas)))


def test_scopes_keep_to_their_replicas_and_a_hot_one_spreads():
    assert min(Counter(map(home, SCOPES)).values()) > 150
    assert all(home(scope, (*THREE, "r4")) in (home(scope), "r4") for scope in SCOPES)
    assert len(Placement().place(["hot"] * 8, THREE)) == 1
    assert sorted(map(len, Placement().place(["hot"] * 64, THREE).values())) == [32, 32]


def test_a_crowd_of_quiet_scopes_stays_at_home_and_so_does_one_that_has_cooled():
    placement, crowd = Placement(), [scope for scope in SCOPES if home(scope) == "r1"]
    assert placement.place(crowd * 2, THREE).keys() == {"r1"}
    placed = placement.place(crowd[:1] * 8, THREE)
    assert len(placed) == 2
    for replica, positions in placed.items():
        placement.release(replica, crowd[:1] * len(positions))
    placement.release("r1", crowd * 2)
    assert placement.place(crowd[:1] * 8, THREE).keys() == {"r1"}


def test_a_shard_has_one_keeper_and_one_that_knows_of_no_other_takes_them_all(monkeypatch):
    assert all(belongs_to("r1", "keepers", shard) for shard in SCOPES)
    monkeypatch.setitem(REPLICAS, "keepers", THREE)
    owners = Counter(tuple(own for own in THREE if belongs_to(own, "keepers", shard)) for shard in SCOPES)
    assert owners.keys() == {(own,) for own in THREE}
