from math import log2

import pytest

from retrieval.evaluation.metrics import ndcg_at, recall_at, reciprocal_rank_at

RANKING = ["a", "b", "c", "d"]
METRICS = [recall_at, ndcg_at, reciprocal_rank_at]


@pytest.mark.parametrize(("k", "expected"), [(1, 0), (2, 1 / 3), (4, 2 / 3), (10, 2 / 3)])
def test_recall_is_the_share_of_relevant_ids_within_the_cut(k, expected):
    assert recall_at(k, RANKING, {"a": 0, "b": 1, "d": 2, "unfound": 1}) == expected


def test_ndcg_discounts_each_grade_by_its_rank():
    # Ranks 1, 2 and 3 divide by 1, log2(3) and 2.
    assert ndcg_at(10, RANKING, {"a": 1, "c": 2}) == pytest.approx((1 + 2 / 2) / (2 + 1 / log2(3)))


def test_ndcg_counts_unfound_ids_in_the_best_ranking():
    assert ndcg_at(10, RANKING, {"a": 1, "unfound": 1}) == pytest.approx(1 / (1 + 1 / log2(3)))


def test_ndcg_cuts_the_best_ranking_too():
    assert ndcg_at(2, RANKING, {"a": 1, "b": 1, "c": 1}) == 1


@pytest.mark.parametrize(("k", "expected"), [(2, 0), (3, 1 / 3), (10, 1 / 3)])
def test_reciprocal_rank_takes_the_first_relevant_id_within_the_cut(k, expected):
    assert reciprocal_rank_at(k, RANKING, {"a": 0, "c": 1, "d": 2}) == expected


@pytest.mark.parametrize("metric", METRICS)
def test_an_empty_ranking_scores_zero(metric):
    assert metric(10, [], {"a": 1}) == 0


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("labels", [{}, {"a": 0}, {"a": -1}])
def test_a_query_with_nothing_relevant_scores_zero(metric, labels):
    assert metric(10, RANKING, labels) == 0
