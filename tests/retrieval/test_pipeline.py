import pytest

from retrieval.pipeline import Selection
from retrieval.plan import plan_search
from retrieval.ranking import Ranking
from schemas.api.search import SearchRequest
from schemas.families import ATOMIC
from schemas.settings.profiles import Weights
from schemas.settings.root import Settings

THREE_TO_ONE = Weights(lexical=3, vector=1)


def fuse(ranked, defaults=None, **request):
    settings, mode = Settings(weights=defaults or Weights()), request.get("mode", "text")
    plan = plan_search(ATOMIC, SearchRequest(query="q", **request), mode, "classic", settings, "plain-1")
    rankings = {
        channel: Ranking(
            list(ids), [1] * len(ids), [1.0] * len(ids), list(range(1, len(ids) + 1)), [0] * len(ids)
        )
        for channel, ids in ranked.items()
    }
    return {found.artifact_id: found.score for found in Selection(plan, rankings).candidates}


def rrf(**params):
    return {"method": "rrf", "params": params}


@pytest.mark.parametrize(
    ("ranked", "options", "score"),
    [
        ({"text": "x"}, {}, 1),
        ({"text": "ax"}, {}, 0.983871),
        ({"text": "abx"}, {}, 0.968254),
        ({"text": "x", "vector": "x"}, {"mode": "hybrid"}, 1),
        ({"text": "", "vector": "x"}, {"mode": "hybrid"}, 0.5),
        ({"text": "ax", "vector": "abx"}, {"mode": "hybrid"}, 0.976062),
        ({"text": "", "vector": "abcx"}, {"mode": "hybrid", "defaults": THREE_TO_ONE}, 0.238281),
        (
            {"text": "", "vector": "abcx"},
            {"mode": "hybrid", "defaults": THREE_TO_ONE, "fusion": rrf()},
            0.476563,
        ),
        ({"text": "abx"}, {"fusion": rrf(rank_constant=10)}, 11 / 13),
        ({"vector": "x"}, {"mode": "vector", "defaults": Weights(vector=0)}, 1),
    ],
)
def test_worked_numbers(ranked, options, score):
    assert fuse(ranked, **options)["x"] == pytest.approx(score, abs=1e-6)


def test_what_only_a_weightless_channel_found_is_dropped():
    assert fuse({"text": "ab", "vector": "b"}, mode="hybrid", fusion=rrf(weights={"text": 0})) == {"b": 1}


def test_equal_scores_go_by_id_and_min_score_is_inclusive():
    assert list(fuse({"text": "bc", "vector": "ad"}, mode="hybrid", min_score=0.5)) == ["a", "b"]


@pytest.mark.parametrize("weight", [1.7e308, 5e-324])
def test_extreme_parameters_stay_in_range(weight):
    fusion = rrf(weights={"text": weight, "vector": weight}, rank_constant=10**400)
    assert fuse({"text": "x", "vector": "xy"}, mode="hybrid", fusion=fusion) == {"x": 1, "y": 0.5}


@pytest.mark.parametrize(("limit", "depth"), [(1, 20), (10, 20), (30, 60), (80, 100), (200, 200)])
def test_classic_depth(limit, depth):
    assert Settings().profiles["classic"].depth(limit) == depth
