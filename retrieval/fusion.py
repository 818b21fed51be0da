"""Merging the channels' rankings. Each method says what one channel gives every candidate."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from itertools import chain, count
from operator import add
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.ranking import Floats, Ranking
from schemas.api.search import FusionParams

Rankings = Mapping[str, Ranking]

POOL_BM25 = "pool_bm25"  # the channel that `bm25_scored` adds
LOGISTIC_SCALE = 4


class CandidateSet:
    """The union of several rankings' candidates. Fusion's arrays have a column for each."""

    def __init__(self, rankings: Collection[Ranking]) -> None:
        first, *others = rankings
        self.ids = list(dict.fromkeys(chain.from_iterable([ranking.artifact_ids for ranking in rankings])))
        self.columns = dict(zip(self.ids, count()))
        self.positions = np.zeros(len(self.ids), np.intp)
        """Each candidate's position in the channels' distributions, if they have them."""
        if first.distribution:
            self.positions[: len(first.artifact_ids)] = first.distribution.positions
        for ranking in others:
            if ranking.distribution:
                self.positions[self.columns_of(ranking.artifact_ids)] = ranking.distribution.positions

    def filled(self, ranking: Ranking, values: list[float]) -> Floats:
        """An array with the values for the ranking's candidates, and 0 for the others."""
        row = np.zeros(len(self.ids))
        row[self.columns_of(ranking.artifact_ids)] = values
        return row

    def columns_of(self, ids: Sequence[str]) -> NDArray[np.intp]:
        return np.fromiter(map(self.columns.__getitem__, ids), np.intp, len(ids))


class Method(NamedTuple):
    values: Callable[[Ranking, CandidateSet, FusionParams], Floats]
    """A channel's scores, brought to a common scale."""
    combine: Literal["sum", "max"]
    needs_distribution: bool = False
    """Such a method's values are unbounded, so it also takes priors and ends in the logistic function."""


def _reciprocal_ranks(ranking: Ranking, candidates: CandidateSet, params: FusionParams) -> Floats:
    """Cormack et al., SIGIR 2009, scaled so that the first rank is 1."""
    k = params.rank_constant
    return candidates.filled(ranking, [(k + 1) / (k + rank) for rank in ranking.ranks])


def _shares_of_the_best(ranking: Ranking, candidates: CandidateSet, params: FusionParams) -> Floats:
    scores = ranking.scores
    return candidates.filled(ranking, [score / scores[0] if score > 0 else 0.0 for score in scores])


def _z_scores(ranking: Ranking, candidates: CandidateSet, params: FusionParams) -> Floats:
    """Scores every candidate, whichever channel found it, against all the scope's eligible heads."""
    if (distribution := ranking.distribution) is None:  # the channel was not asked
        return np.full(len(candidates.ids), np.nan)
    return (distribution.scores.take(candidates.positions) - distribution.mean) / (
        distribution.deviation or math.inf
    )


def _with_stand_ins(values: dict[str, Floats]) -> dict[str, Floats]:
    """Where a channel has no score, as for a record without a vector, the first channel speaks for it."""
    (name, first), *others = values.items()
    first[np.isnan(first)] = 0
    return {name: first} | {channel: np.where(np.isnan(own), first, own) for channel, own in others}


def _saturated(ranking: Ranking, candidates: CandidateSet, params: FusionParams) -> Floats:
    return candidates.filled(ranking, [score / (1 + score) for score in ranking.scores])


SATURATION = "saturation"  # no request can name it: a family with one channel has it instead of fusion

METHODS = {
    "rrf": Method(_reciprocal_ranks, "sum"),
    "score_max": Method(_shares_of_the_best, "max"),  # CombMAX and CombSUM: Fox and Shaw, TREC-2
    "score_sum": Method(_shares_of_the_best, "sum"),
    "bm25_scored": Method(_shares_of_the_best, "max"),
    "z_sum": Method(_z_scores, "sum", needs_distribution=True),
    SATURATION: Method(_saturated, "sum"),
}


class Fused(NamedTuple):
    candidates: CandidateSet
    totals: Floats  # what candidates are ordered by
    values: dict[str, Floats]  # each channel's, before its weight
    weights: dict[str, float]
    divisor: float
    priors: dict[str, Floats]
    is_unbounded: bool

    def in_order(self, columns: Sequence[int] | None = None) -> list[int]:
        """These or all, best first. Ties go by id; ids are ASCII, so they sort as their bytes do."""
        totals, ids = self.totals.tolist(), self.candidates.ids
        columns = range(len(ids)) if columns is None else columns
        if len(set(totals)) < len(totals):
            columns = sorted(columns, key=ids.__getitem__)
        return sorted(columns, key=totals.__getitem__, reverse=True)

    def scores(self, columns: Sequence[int]) -> list[float]:
        totals: list[float] = self.totals.take(np.array(columns, np.intp)).tolist()
        if not self.is_unbounded:
            return totals
        tanh, scale = math.tanh, 2 * LOGISTIC_SCALE  # the logistic function, without overflow
        return [(1 + tanh(total / scale)) / 2 for total in totals]

    def with_added(self, added: dict[str, Floats]) -> "Fused":
        """Each takes the place of what it had under that name."""
        totals = self.totals
        for name, values in added.items():
            totals = totals + (values - self.priors[name] if name in self.priors else values)
        return Fused(
            self.candidates,
            totals,
            self.values,
            self.weights,
            self.divisor,
            self.priors | added,
            self.is_unbounded,
        )

    def contribution(self, channel: str, artifact_id: str) -> float:
        if channel not in self.values:
            return 0.0
        return (
            self.weights[channel]
            * float(self.values[channel][self.candidates.columns[artifact_id]])
            / self.divisor
        )

    def priors_of(self, artifact_id: str) -> dict[str, float]:
        column = self.candidates.columns[artifact_id]
        return {name: float(added[column]) for name, added in self.priors.items()}


def fuse(name: str, params: FusionParams, rankings: Rankings, weights: Mapping[str, float]) -> Fused:
    """What only a channel of weight 0 found is no candidate. An empty channel still counts in the divisor."""
    method = METHODS[name]
    weights = _without_overflow(weights)
    candidates = CandidateSet([rankings[channel] for channel in weights])
    values = {channel: method.values(rankings[channel], candidates, params) for channel in weights}
    values = _with_stand_ins(values) if method.needs_distribution else values
    shares = {channel: weight * values[channel] for channel, weight in weights.items()}
    if method.combine == "max":
        combined, divisor = reduce(np.maximum, shares.values()), max(weights.values())
    else:
        # From the smallest, so that the same shares in other channels tie, and full shares make exactly 1.
        terms = np.sort(list(shares.values()), axis=0) if len(shares) > 2 else shares.values()
        combined, divisor = reduce(add, terms), reduce(add, sorted(weights.values()))
    priors: dict[str, NDArray[np.floating]] = {}
    for ranking in rankings.values():
        if ranking.distribution and method.needs_distribution:
            priors = ranking.distribution.priors | priors  # the lexical channel knows more
    added = {prior: own.take(candidates.positions).astype(np.float64) for prior, own in priors.items()}
    totals = sum(added.values(), combined / divisor)
    return Fused(candidates, totals, values, weights, divisor, added, method.needs_distribution)


def _without_overflow(weights: Mapping[str, float]) -> dict[str, float]:
    """The positive weights, scaled by a power of two, which keeps their ratios exact."""
    exponent = math.frexp(max(weights.values()))[1]
    return {channel: math.ldexp(weight, -exponent) for channel, weight in weights.items() if weight > 0}
