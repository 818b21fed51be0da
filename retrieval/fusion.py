"""Merging the channels' rankings. Each method says what every channel gives every candidate."""

import math
import operator
from collections.abc import Callable, Mapping
from itertools import chain, repeat
from typing import Literal, NamedTuple

import numpy as np

from retrieval.ranking import Ranking
from schemas.search import FusionParams

Rankings = Mapping[str, Ranking]
Weights = Mapping[str, float]
Values = dict[str, float]
"""By artifact id."""

POOL = "pool_bm25"
"""The channel that `bm25_scored` adds."""
LOGISTIC_SCALE = 4


class Method(NamedTuple):
    """Its callables take only channels of positive weight."""

    values: Callable[[Rankings, FusionParams], dict[str, Values]]
    """Each channel's scores, brought to a common scale."""
    combine: Literal["sum", "max"]
    needs_spread: bool = False
    """Its values are unbounded, so it also takes priors and ends in the logistic function."""


def _reciprocal_ranks(rankings: Rankings, params: FusionParams) -> dict[str, Values]:
    """Cormack et al., SIGIR 2009, scaled so that the first rank is 1."""
    k = params.rank_constant
    return {
        channel: {id_: (k + 1) / (k + rank) for id_, rank in zip(own.artifact_ids, own.ranks, strict=True)}
        for channel, own in rankings.items()
    }


def _shares_of_the_best(rankings: Rankings, params: FusionParams) -> dict[str, Values]:
    return {
        channel: {
            id_: score / own.scores[0] if score > 0 else 0.0
            for id_, score in zip(own.artifact_ids, own.scores, strict=True)
        }
        for channel, own in rankings.items()
    }


def _z_scores(rankings: Rankings, params: FusionParams) -> dict[str, Values]:
    """Of every candidate in every channel, against all the scope's eligible heads."""
    places = places_in_spreads(rankings)
    wanted = np.fromiter(places.values(), np.intp)
    values = {}
    for channel, own in rankings.items():
        assert own.spread is not None
        z = (own.spread.scores[wanted] - own.spread.mean) / (own.spread.deviation or math.inf)
        z[z != z] = 0  # a head without a vector is taken as average
        values[channel] = dict(zip(places, z.tolist(), strict=True))
    return values


def _saturated(rankings: Rankings, params: FusionParams) -> dict[str, Values]:
    return {
        channel: {id_: score / (1 + score) for id_, score in zip(own.artifact_ids, own.scores, strict=True)}
        for channel, own in rankings.items()
    }


SATURATION = "saturation"
"""Not to be chosen: it is what a family with one channel has in place of fusion."""

METHODS = {
    "rrf": Method(_reciprocal_ranks, "sum"),
    "score_max": Method(_shares_of_the_best, "max"),  # CombMAX and CombSUM: Fox and Shaw, TREC-2
    "score_sum": Method(_shares_of_the_best, "sum"),
    "bm25_scored": Method(_shares_of_the_best, "max"),
    "z_sum": Method(_z_scores, "sum", needs_spread=True),
    SATURATION: Method(_saturated, "sum"),
}


class Fused(NamedTuple):
    totals: Values
    """What candidates are ordered by."""
    shares: dict[str, Values]
    """Each channel's weighted values."""
    divisor: float
    priors: dict[str, Values]
    is_unbounded: bool

    def score(self, total: float) -> float:
        return (1 + math.tanh(total / LOGISTIC_SCALE / 2)) / 2 if self.is_unbounded else total  # logistic

    def contribution(self, channel: str, artifact_id: str) -> float:
        return self.shares.get(channel, {}).get(artifact_id, 0) / self.divisor


def fuse(name: str, params: FusionParams, rankings: Rankings, weights: Weights) -> Fused:
    """What only a channel of weight 0 found is no candidate. An empty channel still counts in the divisor."""
    method = METHODS[name]
    weights = _without_overflow(weights)
    weighted = {channel: rankings[channel] for channel in weights}
    shares = {
        channel: {artifact_id: weights[channel] * value for artifact_id, value in values.items()}
        for channel, values in method.values(weighted, params).items()
    }
    ids = list(dict.fromkeys(chain(*shares.values())))
    combine = max if method.combine == "max" else math.fsum
    divisor = combine(weights.values())
    parts = zip(*(map(own.get, ids, repeat(0.0)) for own in shares.values()), strict=True)
    totals = [total / divisor for total in map(combine, parts)]
    priors = _priors(rankings, places_in_spreads(weighted)) if method.needs_spread else {}
    for added in priors.values():
        totals = list(map(operator.add, totals, map(added.get, ids)))
    return Fused(dict(zip(ids, totals, strict=True)), shares, divisor, priors, method.needs_spread)


def places_in_spreads(rankings: Rankings) -> dict[str, int]:
    places: dict[str, int] = {}
    for own in rankings.values():
        if own.spread:
            places.update(zip(own.artifact_ids, own.spread.places.tolist(), strict=True))
    return places


def _priors(rankings: Rankings, places: dict[str, int]) -> dict[str, Values]:
    arrays = {
        name: array for own in rankings.values() if own.spread for name, array in own.spread.priors.items()
    }
    wanted = np.fromiter(places.values(), np.intp)
    return {name: dict(zip(places, array[wanted].tolist(), strict=True)) for name, array in arrays.items()}


def _without_overflow(weights: Weights) -> dict[str, float]:
    """The positive weights, scaled by a power of two, which keeps their ratios exact."""
    exponent = math.frexp(max(weights.values()))[1]
    return {channel: math.ldexp(weight, -exponent) for channel, weight in weights.items() if weight > 0}
