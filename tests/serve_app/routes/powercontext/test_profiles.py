"""Choosing a profile and a fusion method, and what a profile's cuts do."""

import math

import pytest

from tests.mock_models import mock_models
from tests.support import experience, memory, ok, refusal, topic

METHODS = ["rrf", "score_max", "score_sum", "bm25_scored", "z_sum"]
SETTINGS = "/v1/scopes/s/settings"
# For `red apples`, BM25 puts them in this order, with shares of the best of about 1, 0.7 and 0.15.
FRUIT = [
    memory("a", "red apples"),
    memory("b", "red apples in a very large old box"),
    memory("c", "green apples"),
]


@pytest.fixture
def mock():
    with mock_models() as server:
        yield server


def explained(api, family="atomic-memory", **options):
    return ok(api.try_search("s", "apples", family, explain=True, **options))["explain"]


def scores(api, query, **options):
    results = api.search("s", query, include_scores=True, **options)
    return {result["artifact_id"]: result["scores"]["retrieval"] for result in results}


def test_the_request_beats_the_scope_which_beats_the_deployment(open_api):
    api, other_replica = (open_api(profile="mine", profiles={"mine": {}}) for _ in range(2))
    api.batch("s", *FRUIT)
    assert (explained(other_replica)["profile"], ok(api.http.get(SETTINGS))) == ("mine", {"profile": None})
    assert ok(api.put(SETTINGS, None, profile="contextual")) == {"profile": "contextual"}
    assert (
        explained(other_replica)["profile"] == ok(other_replica.http.get(SETTINGS))["profile"] == "contextual"
    )
    assert explained(api, profile="classic")["profile"] == "classic"
    ok(api.put(SETTINGS, None, profile=None))
    assert explained(other_replica)["profile"] == "mine"


def test_a_scope_s_profile_outlives_its_first_vectors(open_api, mock):
    api = open_api(mock.embedder())
    api.batch("s", *FRUIT, embed=False)
    ok(api.put(SETTINGS, None, profile="contextual"))
    api.batch("s", memory("d", "pears"))
    assert ok(api.http.get(SETTINGS)) == {"profile": "contextual"}


def test_a_scope_whose_profile_left_the_settings_says_so(open_api, api):
    api.batch("s", *FRUIT)
    ok(open_api(profiles={"gone": {}}).put(SETTINGS, None, profile="gone"))
    response = api.try_search("s", "apples", explain=True)
    assert (ok(response)["explain"]["profile"], response.headers["X-Scopefuse-Degraded"]) == (
        "classic",
        "scope-profile",
    )


def test_unknown_names_list_the_valid_ones(api):
    api.batch("s", *FRUIT)

    def fused(method, **params):
        return api.try_search("s", "q", fusion={"method": method, "params": params})

    for response, path, listed in (
        (api.try_search("s", "q", profile="Classic"), "profile", "classic, contextual"),
        (api.put(SETTINGS, None, profile="best"), "profile", "classic, contextual"),
        (fused("weighted_rrf"), "fusion.method", "'score_sum', 'bm25_scored' or 'z_sum'"),
        (fused("score_max", rank_constant=60), "fusion.params.rank_constant", "there are: weights"),
        (fused("bm25_scored", K1=1), "fusion.params.K1", "weights, k1, b, lexical_weight"),
        (
            fused("bm25_scored", weights={"pool_bm25": 1}),
            "fusion.params.weights.pool_bm25",
            "there are: text",
        ),
    ):
        assert refusal(response) == (422, "invalid_request", path)
        assert listed in response.json()["error"]["message"]
    assert refusal(api.put("/v1/scopes/absent/settings", None, profile=None))[:2] == (404, "scope_not_found")


def test_what_each_family_and_route_takes_of_a_profile(open_api, mock):
    mine = {"fusion": "score_sum", "weights": {"lexical": 3}, "admission": {"lexical_min_matched_terms": 1}}
    api = open_api(mock.embedder(), profile="mine", profiles={"mine": mine}, weights={"vector": 9})
    api.batch("s", *FRUIT, topic("t", "apples"), experience("e", "apples"))

    def fusion(*family, **options):
        used = explained(api, *family, **options)["fusion"]
        return used["method"], list(used["params"]["weights"].values())

    assert fusion(mode="hybrid") == ("score_sum", [3, 1])
    assert fusion() == ("score_sum", [1])
    assert fusion(mode="hybrid", fusion={"method": "rrf"}) == ("rrf", [1, 1])
    assert fusion("topic-memory") == ("score_sum", [3, 1, 3, 1])
    assert fusion("experience") == ("saturation", [1])
    one_of_three = "apples pears plums"
    assert len(api.ids("s", one_of_three, admission={"lexical_coverage": 0.1})) == 3
    assert api.ids("s", one_of_three, admission={"lexical_min_matched_terms": 2}) == []
    assert api.ids("s", one_of_three, family="topic-memory", mode="text") == []
    hits = ok(api.post("atomic-memory/search", scope_id="s", query="red apples"))["hits"]
    assert [round(1 / hit["score"]) for hit in hits] == [61, 62, 63]


@pytest.mark.parametrize(
    ("cuts", "options", "ids"),
    [
        ({}, {}, "abc"),
        ({"min_score_ratio": 0.9, "min_rerank_score": 0.9}, {}, "abc"),
        ({"min_score_ratio_uncalibrated": 0.5}, {}, "ab"),
        ({"min_score_ratio_uncalibrated": 1}, {}, "a"),
        ({"min_score_ratio_uncalibrated": 1, "min_results": 2}, {}, "ab"),
        ({"min_score_ratio_uncalibrated": 1, "min_results": 3}, {"min_score": 0.5}, "ab"),
        ({"min_score_ratio_uncalibrated": 1, "min_results": 3}, {"limit": 1}, "a"),
    ],
)
def test_thresholds_without_a_reranker(open_api, cuts, options, ids):
    api = open_api(profiles={"p": {"fusion": "score_max", **cuts}})
    api.batch("s", *FRUIT)
    assert api.ids("s", "red apples", profile="p", **options) == list(ids)


@pytest.mark.parametrize(
    ("cuts", "limit", "ids"),
    [
        ({"min_score_ratio_uncalibrated": 1}, 3, "cba"),
        ({"min_rerank_score": 0.3}, 3, "cb"),
        ({"min_rerank_score": 0.9}, 3, ""),
        ({"min_score_ratio": 0.5}, 3, "c"),
        ({"min_rerank_score": 0.9, "min_results": 3}, 3, "cb"),
        ({"rerank_max": 2}, 1, "b"),
    ],
)
def test_thresholds_with_a_reranker(open_api, mock, cuts, limit, ids):
    api = open_api(reranker=mock.section(), profiles={"p": cuts})
    api.batch("s", *FRUIT)
    mock.faults.scores = dict(zip((fruit["content"]["text"] for fruit in FRUIT), [0, 0.3, 0.8], strict=True))
    assert api.ids("s", "red apples", profile="p", limit=limit) == list(ids)


def test_bm25_scored_takes_its_statistics_from_the_candidates(api):
    api.batch("s", memory("a", "red"), memory("b", "apples"), memory("c", "apples"))
    api.batch("s", *(memory(f"other{n}", "red", kind="other") for n in range(20)))
    notes = {"filters": {"kind": "note"}}

    def with_params(**params):
        return scores(api, "red apples", fusion={"method": "bm25_scored", "params": params}, **notes)

    plain = scores(api, "red apples", fusion={"method": "score_max"}, **notes)
    assert plain["a"] < 0.1  # `red` is everywhere in the scope, yet rare among the candidates
    assert with_params(lexical_weight=0) == plain
    assert with_params() == {"a": 1, "b": 1, "c": 1}
    assert with_params(lexical_weight=9)["b"] == pytest.approx(
        math.log(1 + 1.5 / 2.5) / math.log(1 + 2.5 / 1.5)
    )


@pytest.mark.parametrize("profile", ["classic", "contextual"])
@pytest.mark.parametrize("texts", [[], ["apples"], ["apples", "pears"], ["apples"] * 7, ["!"]])
def test_tiny_and_tied_scopes_give_scores_in_range(open_api, mock, profile, texts):
    api = open_api(mock.embedder())
    records = [memory(f"m{n}", text, kind="!", context={"thread": "t"}) for n, text in enumerate(texts)]
    api.batch(
        "s", experience("e"), *records, *(topic(f"t{n}", text, text, text) for n, text in enumerate(texts))
    )
    for method in METHODS:
        for family in ("atomic-memory", "topic-memory"):
            for mode in ("text", "vector", "hybrid"):
                options = {"family": family, "mode": mode, "profile": profile, "fusion": {"method": method}}
                found = scores(api, "apples", explain=True, fill=True, **options)
                assert len(found) >= texts.count("apples")
                assert all(
                    0 <= score <= 1 for score in [*found.values(), *scores(api, "the", **options).values()]
                )


def test_scores_that_all_tie_have_no_z(open_api, mock):
    api = open_api(mock.embedder())
    api.batch("s", *(memory(f"m{n}", "red apples") for n in range(7)))
    results = api.search("s", "apples", mode="hybrid", profile="contextual", fill=True, explain=True)
    assert [own["contribution"] for hit in results for own in hit["explain"]["channels"].values()] == [0] * 14
