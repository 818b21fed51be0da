"""The fusion methods, on made-up scores."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval.fusion import fuse
from retrieval.ranking import Distribution, Ranking
from schemas.api.search import FusionParams

IDS = "ABCDEFGH"
METHODS = ["rrf", "score_max", "score_sum", "z_sum"]  # bm25_scored is score_max, given its extra channel
EVEN = {"text": 1, "vector": 1}


def channels(scores, min_size=0):
    channel = st.lists(scores, min_size=min_size, max_size=len(IDS), unique=True).flatmap(
        lambda values: st.permutations(IDS).map(lambda ids: dict(zip(ids, values, strict=False)))
    )
    return st.fixed_dictionaries({"text": channel, "vector": channel})


positive = st.integers(1, 2000).map(lambda n: n / 100)
signed = st.integers(-100, 100).map(lambda n: n / 100)
weights = st.fixed_dictionaries({"text": positive, "vector": positive})


def ranking(scores):
    ids = sorted(scores, key=lambda id_: (-scores[id_], id_))
    every = np.array([scores.get(id_, 0.0) for id_ in IDS])
    distribution = Distribution(
        every, every.mean(), every.std(), np.array([IDS.index(id_) for id_ in ids], int), {}
    )
    return Ranking(
        ids, [1] * len(ids), [scores[id_] for id_ in ids], range(1, len(ids) + 1), distribution=distribution
    )


def fused(method, by_channel, weights=EVEN):
    return fuse(method, FusionParams(), {name: ranking(own) for name, own in by_channel.items()}, weights)


def scores(*arguments):
    result = fused(*arguments)
    columns = result.in_order()
    return {
        result.candidates.ids[at]: score for at, score in zip(columns, result.scores(columns), strict=True)
    }


@pytest.fixture(scope="module")
def ranx(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IR_DATASETS_HOME", str(tmp_path_factory.mktemp("ranx")))
        patch.setattr("numba.config.DISABLE_JIT", True)  # compiling ranx takes a minute
        import ranx

        def fuse_with_ranx(by_channel, norm, method, **params):
            runs = [ranx.Run({"query": own}) for own in by_channel.values()]
            return ranx.fuse(runs, norm, method, params).to_dict()["query"]

        yield fuse_with_ranx


@given(by_channel=channels(positive, min_size=1), weights=weights)
def test_agrees_with_ranx(ranx, by_channel, weights):
    raw_sums = ranx(by_channel, None, "rrf", k=60)
    assert scores("rrf", by_channel) == pytest.approx({id_: raw * 61 / 2 for id_, raw in raw_sums.items()})
    assert scores("score_max", by_channel) == pytest.approx(ranx(by_channel, "max", "max"))
    shares = [weights[name] / sum(weights.values()) for name in by_channel]
    assert scores("score_sum", by_channel, weights) == pytest.approx(
        ranx(by_channel, "max", "wsum", weights=shares)
    )


@given(by_channel=channels(signed, min_size=len(IDS)), weights=weights)
def test_z_sum_agrees_with_ranx_where_both_channels_return_all(ranx, by_channel, weights):
    shares = [weights[name] / sum(weights.values()) for name in by_channel]
    expected = ranx(by_channel, "zmuv", "wsum", weights=shares)
    logistic = {id_: 1 / (1 + math.exp(-x / 4)) for id_, x in expected.items()}
    assert scores("z_sum", by_channel, weights) == pytest.approx(logistic)


def test_the_worked_case():
    by_channel = {"text": {"A": 20.35, "B": 20.44, "D": 9.29}, "vector": {"A": 0.735, "C": 0.711, "D": 0.660}}
    for method, expected in {
        "score_max": [1, 1, 0.967, 0.898],
        "score_sum": [0.998, 0.5, 0.484, 0.676],
        "rrf": [0.992, 0.5, 0.492, 0.968],
    }.items():
        assert [round(scores(method, by_channel)[id_], 3) for id_ in "ABCD"] == expected


@pytest.mark.parametrize("method", METHODS)
@given(channels(signed), weights, st.sampled_from([1e-6, 0.3, 7, 1e9]))
def test_scores_are_in_range_and_no_scale_matters(method, by_channel, weights, factor):
    expected = scores(method, by_channel, weights)
    assert expected.keys() == by_channel["text"].keys() | by_channel["vector"].keys()
    assert all(0 <= score <= 1 for score in expected.values())
    louder = by_channel | {"text": {id_: score * factor for id_, score in by_channel["text"].items()}}
    assert scores(method, louder, weights) == pytest.approx(expected)
    heavier = {name: weight * factor for name, weight in weights.items()}
    assert scores(method, by_channel, heavier) == pytest.approx(expected)


def test_negative_cosines_and_channels_without_a_positive_best_give_nothing():
    assert scores("score_sum", {"text": {"A": 2}, "vector": {"B": 0.5, "A": -0.5}}) == {"A": 0.5, "B": 0.5}
    assert scores("score_max", {"text": {"A": 2}, "vector": {"B": -0.1, "C": -0.5}}) == {
        "A": 1,
        "B": 0,
        "C": 0,
    }


def test_score_max_scales_by_the_largest_weight_even_of_an_empty_channel():
    assert scores("score_max", {"text": {"A": 2}, "vector": {}}, {"text": 1, "vector": 4}) == {"A": 0.25}


@pytest.mark.parametrize("method", METHODS)
@given(st.lists(st.sampled_from([1, 2, 3]), max_size=len(IDS)), st.integers(1, len(IDS)))
def test_equals_go_by_id_among_all_and_among_some(method, values, most):
    by_channel = {
        "text": dict(zip(IDS, values, strict=False)),
        "vector": dict(zip(IDS[::-1], values, strict=False)),
    }
    result = fused(method, by_channel)
    totals, ids = result.totals, result.candidates.ids
    expected = sorted(range(len(ids)), key=lambda at: (-totals[at], ids[at]))
    assert result.in_order() == expected
    assert result.in_order(expected[:most][::-1]) == expected[:most]


@given(st.permutations([0.1, 0.2, 0.3, 0.7]), st.lists(positive, min_size=4, max_size=4))
def test_the_order_of_four_channels_leaves_no_trace(shares, weights):
    by_channel = {n: {"A": 1, "B": share, "C": sorted(shares)[n]} for n, share in enumerate(shares)}
    even = scores("score_sum", by_channel, dict.fromkeys(by_channel, 1))
    assert even["B"] == even["C"]
    assert scores("score_sum", by_channel, dict(enumerate(weights)))["A"] == 1
