"""Merging the channels' rankings into one retrieval score per artifact."""

import math
from collections import defaultdict
from collections.abc import Mapping

from retrieval.ranking import Ranking


def rrf(
    rankings: Mapping[str, Ranking], weights: Mapping[str, float], rank_constant: int
) -> dict[str, float]:
    """Weighted reciprocal rank fusion (Cormack et al., SIGIR 2009), scaled so that leading everywhere is 1."""
    shares = defaultdict(list)
    weights = _without_overflow(weights)
    for channel, weight in weights.items():
        ranking = rankings[channel]
        for artifact_id, rank in zip(ranking.artifact_ids, ranking.ranks, strict=True):
            shares[artifact_id].append(weight * ((rank_constant + 1) / (rank_constant + rank)))
    total = math.fsum(weights.values())
    return {artifact_id: math.fsum(parts) / total for artifact_id, parts in shares.items()}


def saturated(ranking: Ranking) -> dict[str, float]:
    """A lone BM25 ranking's scores, brought into [0, 1)."""
    return {id_: score / (1 + score) for id_, score in zip(ranking.artifact_ids, ranking.scores, strict=True)}


def _without_overflow(weights: Mapping[str, float]) -> dict[str, float]:
    """The positive weights, scaled by a power of two, which keeps their ratios exact."""
    exponent = math.frexp(max(weights.values()))[1]
    return {channel: math.ldexp(weight, -exponent) for channel, weight in weights.items() if weight > 0}
