"""How good one ranking is, by trec_eval's definitions.

A ranking is distinct ids, best first. Labels map an id to its grade, and a positive grade means relevant.
A query with nothing relevant scores 0.
"""

import math
from collections.abc import Iterable, Mapping, Sequence


def recall_at(k: int, ranking: Sequence[str], labels: Mapping[str, int]) -> float:
    """The share of the relevant ids that are among the first k."""
    relevant = _relevant(labels)
    return len(relevant.intersection(ranking[:k])) / len(relevant) if relevant else 0.0


def ndcg_at(k: int, ranking: Sequence[str], labels: Mapping[str, int]) -> float:
    """The discounted gain of the first k, as a share of the best possible. The gain is the grade."""
    best = _discounted_gain(sorted(labels.values(), reverse=True)[:k])
    return _discounted_gain(labels.get(found, 0) for found in ranking[:k]) / best if best else 0.0


def reciprocal_rank_at(k: int, ranking: Sequence[str], labels: Mapping[str, int]) -> float:
    """One over the rank of the first relevant id, or 0 past k. Its mean over queries is MRR."""
    relevant = _relevant(labels)
    return next((1 / rank for rank, found in enumerate(ranking[:k], 1) if found in relevant), 0.0)


def overlap(first: Sequence[str], second: Sequence[str]) -> float:
    """The share of the longer ranking's ids that the other has too. Two empty ones agree."""
    return len(set(first).intersection(second)) / max(len(first), len(second)) if first or second else 1.0


def _relevant(labels: Mapping[str, int]) -> set[str]:
    return {labelled for labelled, grade in labels.items() if grade > 0}


def _discounted_gain(grades: Iterable[int]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades, 1) if grade > 0)
