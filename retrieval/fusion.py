"""Merging the channels' rankings. Each method says what one channel gives every candidate."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from itertools import chain, count
from operator import add
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.ranking import Ranking
from schemas.api.search import FusionParams

Rankings = Mapping[str, Ranking]
Weights = Mapping[str, float]
Values = NDArray[np.float64]
"""One for each entrant."""

POOL = "pool_bm25"
"""The channel that `bm25_scored` adds."""
LOGISTIC_SCALE = 4


class Entrants:
    """The candidates of several rankings, each once."""

    def __init__(self, rankings: Collection[Ranking]) -> None:
        self.ids = list(dict.fromkeys(chain.from_iterable(own.artifact_ids for own in rankings)))
        self.columns = dict(zip(self.ids, count()))
        self.places = np.zeros(len(self.ids), np.intp)
        """Where each stands in the channels' spreads, if they have them."""
        for own in rankings:
            if own.spread:
                self.places[self._columns_of(own)] = own.spread.places

    def filled(self, own: Ranking, values: list[float]) -> Values:
        """With a value for each of the ranking's candidates, and 0 for the others."""
        row = np.zeros(len(self.ids))
        row[self._columns_of(own)] = values
        return row

    def _columns_of(self, own: Ranking) -> NDArray[np.intp]:
        return np.fromiter(map(self.columns.__getitem__, own.artifact_ids), np.intp, len(own.artifact_ids))


class Method(NamedTuple):
    values: Callable[[Ranking, Entrants, FusionParams], Values]
    """A channel's scores, brought to a common scale."""
    combine: Literal["sum", "max"]
    needs_spread: bool = False
    """Its values are unbounded, so it also takes priors and ends in the logistic function."""


def _reciprocal_ranks(own: Ranking, entrants: Entrants, params: FusionParams) -> Values:
    """Cormack et al., SIGIR 2009, scaled so that the first rank is 1."""
    k = params.rank_constant
    return entrants.filled(own, [(k + 1) / (k + rank) for rank in own.ranks])


def _shares_of_the_best(own: Ranking, entrants: Entrants, params: FusionParams) -> Values:
    return entrants.filled(own, [score / own.scores[0] if score > 0 else 0.0 for score in own.scores])


def _z_scores(own: Ranking, entrants: Entrants, params: FusionParams) -> Values:
    """Of every candidate, whichever channel found it, against all the scope's eligible heads."""
    assert own.spread is not None
    z = (own.spread.scores[entrants.places] - own.spread.mean) / (own.spread.deviation or math.inf)
    z[np.isnan(z)] = 0  # a head without a vector is taken as average
    return z


def _saturated(own: Ranking, entrants: Entrants, params: FusionParams) -> Values:
    return entrants.filled(own, [score / (1 + score) for score in own.scores])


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
    entrants: Entrants
    totals: Values
    """What candidates are ordered by."""
    shares: dict[str, Values]
    """Each channel's weighted values."""
    divisor: float
    priors: dict[str, Values]
    is_unbounded: bool

    def leaders(self, most: int | None = None) -> list[tuple[str, float]]:
        """The best candidates' ids and scores. Equals go by id; ids are ASCII, so they sort as their bytes do."""
        totals = self.totals.tolist()
        bar = sorted(totals)[-most] if most and most < len(totals) else -math.inf
        entrants = zip(totals, self.entrants.ids, strict=True)
        rows = sorted([(-total, artifact_id) for total, artifact_id in entrants if total >= bar])
        return [(artifact_id, self._score(-negated)) for negated, artifact_id in rows[:most]]

    def _score(self, total: float) -> float:
        return (1 + math.tanh(total / LOGISTIC_SCALE / 2)) / 2 if self.is_unbounded else total  # logistic

    def contribution(self, channel: str, artifact_id: str) -> float:
        if channel not in self.shares:
            return 0.0
        return float(self.shares[channel][self.entrants.columns[artifact_id]]) / self.divisor

    def priors_of(self, artifact_id: str) -> dict[str, float]:
        return {name: float(added[self.entrants.columns[artifact_id]]) for name, added in self.priors.items()}


def fuse(name: str, params: FusionParams, rankings: Rankings, weights: Weights) -> Fused:
    """What only a channel of weight 0 found is no candidate. An empty channel still counts in the divisor."""
    method = METHODS[name]
    weights = _without_overflow(weights)
    entrants = Entrants([rankings[channel] for channel in weights])
    shares = {
        channel: w * method.values(rankings[channel], entrants, params) for channel, w in weights.items()
    }
    if method.combine == "max":
        combined, divisor = reduce(np.maximum, shares.values()), max(weights.values())
    else:
        # From the smallest, so that the same shares in other channels tie, and full shares make exactly 1.
        terms = np.sort(list(shares.values()), axis=0) if len(shares) > 2 else shares.values()
        combined, divisor = reduce(add, terms), reduce(add, sorted(weights.values()))
    spreads = [own.spread for own in rankings.values() if own.spread and method.needs_spread]
    every_prior = {prior: added for spread in spreads for prior, added in spread.priors.items()}
    priors = {prior: added[entrants.places].astype(np.float64) for prior, added in every_prior.items()}
    totals = sum(priors.values(), combined / divisor)
    return Fused(entrants, totals, shares, divisor, priors, method.needs_spread)


def _without_overflow(weights: Weights) -> dict[str, float]:
    """The positive weights, scaled by a power of two, which keeps their ratios exact."""
    exponent = math.frexp(max(weights.values()))[1]
    return {channel: math.ldexp(weight, -exponent) for channel, weight in weights.items() if weight > 0}
