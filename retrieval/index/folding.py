"""From a channel's score for every passage to its ranking of artifacts."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.context.priors import context_priors
from retrieval.index.passage_index import PassageIndex, View
from retrieval.ranking import Lookup, Ranking, Report, Spread, Verdict
from schemas.families import Channel

# Scores closer than this, relative to their size, differ by rounding alone.
TIE = 1e-12


class Scored(NamedTuple):
    """Each array has an element for every passage of the index."""

    scores: NDArray[np.float64]
    admitted: NDArray[np.bool_]
    shortfall: Callable[[NDArray[np.intp]], str]
    """Why the best of some passages was not admitted."""
    terms: Callable[[NDArray[np.intp]], list[Sequence[str]]] | None = None
    """The query's words that each of some passages holds."""
    plain_cosines: NDArray[np.float64] | None = None
    length_prior: NDArray[np.float32] | None = None
    """This one has an element for every eligible head."""
    sample: NDArray[np.intp] | None = None
    """If only some passages have scores: the heads that stand for all in the statistics."""


def rank(index: PassageIndex[Any], channel: Channel, scored: Scored, lookup: Lookup, seq: int) -> Ranking:
    corpus = index.view(channel, seq)
    searched = index.view(channel, seq, lookup.filter)
    admitted = (scored.admitted & searched.live).nonzero()[0]
    keys = scored.scores[admitted]
    spread = None
    if lookup.wants_spread:
        heads = corpus.derived("heads", lambda: corpus.eligible.nonzero()[0])
        priors = context_priors(index.timeline, lookup)
        spread = _spread(index, corpus, heads, scored, lookup.wants_report)
        spread.priors.update((name, values[heads]) for name, values in priors.items())
        if priors:  # a record that they will lift must not be lost at the cut
            lifts = reduce(np.add, priors.values())[index.documents.values[admitted]]
            keys = keys + (spread.deviation or 1) * lifts

    ranking, passages = fold(index, channel, admitted, keys, scored.scores, lookup.depth)
    if scored.plain_cosines is not None:
        ranking = ranking._replace(plain_cosines=scored.plain_cosines[passages].tolist())
    if spread:
        covered = (
            index.timeline.heads_of(lookup.among, corpus.eligible)
            if lookup.among
            else index.documents.values[passages]
        )
        places = heads.searchsorted(covered)
        spread = spread._replace(places=places) if lookup.among is None else spread.narrowed(places)
        ranking = ranking._replace(spread=spread)
    if lookup.wants_report:
        report = Report(
            int(np.count_nonzero(searched.eligible)),
            len(np.unique(index.documents.values[admitted])),
            scored.terms(passages) if scored.terms else [],
            _verdict(index, lookup, corpus, searched, scored, admitted, keys, ranking),
        )
        ranking = ranking._replace(report=report)
    return ranking


def fold(
    index: PassageIndex[Any],
    channel: Channel,
    admitted: NDArray[np.intp],
    keys: NDArray[np.float64],
    scores: NDArray[np.float64],
    depth: int,
) -> tuple[Ranking, NDArray[np.intp]]:
    """The `depth` artifacts with the highest keys, in order of score, and the best passage of each."""
    if not len(admitted):
        return Ranking(), admitted
    chosen, places = _best_passages(index, admitted, keys, depth)
    chosen = _best_first(index, chosen, scores[chosen])
    owners = index.documents.values[chosen].tolist()
    ids = list(map(index.timeline.artifact_ids.__getitem__, owners))
    revisions = list(map(index.timeline.revisions.__getitem__, owners))
    # Only a topic's chunks leave gaps: having layers earns no second vote, and costs others nothing.
    ranks = [place + 1 for place in places] if channel.sees == "detail" else range(1, len(ids) + 1)
    parts = index.parts.values[chosen].tolist()
    return Ranking(ids, revisions, scores[chosen].tolist(), ranks, parts), chosen


def _best_passages(
    index: PassageIndex[Any], admitted: NDArray[np.intp], keys: NDArray[np.float64], depth: int
) -> tuple[NDArray[np.intp], Sequence[int]]:
    """One of each of the `depth` best documents, and in order the places that they take among all passages."""
    documents, reach = index.documents.values, depth
    while True:
        leading = _highest(keys, reach)
        passages = admitted[leading]
        if len(passages) <= depth and len(set(documents[passages].tolist())) == len(passages):
            return passages, range(len(passages))  # nothing to fold, and no tie at the cut
        passages = _best_first(index, passages, keys[leading])
        # Backwards, so that a document is left with its first place.
        firsts = dict(zip(documents[passages[::-1]].tolist(), range(len(passages) - 1, -1, -1), strict=True))
        if len(firsts) >= depth or reach >= len(admitted):
            places = sorted(firsts.values())[:depth]
            return passages[places], places
        reach *= 4


def _best_first(
    index: PassageIndex[Any], passages: NDArray[np.intp], keys: NDArray[np.float64]
) -> NDArray[np.intp]:
    """Equals go by artifact id, then by their place in the artifact."""
    values = keys.tolist()
    if len(set(values)) == len(values):
        return passages[keys.argsort(kind="stable")[::-1]]  # the default is slow to start on a few values
    ids = map(index.timeline.artifact_ids.__getitem__, index.documents.values[passages].tolist())
    rows = sorted(zip((-keys).tolist(), ids, passages.tolist(), strict=True))
    return np.array([row[2] for row in rows], np.intp)


def _highest(keys: NDArray[np.float64], count: int) -> NDArray[np.intp] | slice:
    """With everything that ties with the last of them, since ids decide among equals."""
    if len(keys) <= count:
        return slice(None)
    leading: NDArray[np.bool_] = keys >= np.partition(keys, -count)[-count]
    return leading.nonzero()[0]


def _spread(
    index: PassageIndex[Any], corpus: View, heads: NDArray[np.intp], scored: Scored, with_raws: bool
) -> Spread:
    documents = index.documents.values

    def best_of_each_head(scores: NDArray[np.float64]) -> NDArray[np.float64]:
        if corpus.derived("one passage each", lambda: np.array_equal(documents[corpus.live], heads)):
            return scores[corpus.live]
        best = np.full(len(corpus.eligible), np.nan)
        np.fmax.at(best, documents[corpus.live], scores[corpus.live])
        return best[heads]

    scores = best_of_each_head(scored.scores)
    known = scores if scored.sample is None else scores[heads.searchsorted(scored.sample)]
    known = known if corpus.complete else known[~np.isnan(known)]
    mean, deviation = _mean_and_deviation(known) if len(known) else (0.0, 0.0)
    raws = None
    if with_raws:
        raws = scores if scored.plain_cosines is None else best_of_each_head(scored.plain_cosines)
    priors = {} if scored.length_prior is None else {"length": scored.length_prior}
    return Spread(scores, mean, deviation if deviation > TIE * abs(mean) else 0.0, heads[:0], priors, raws)


def _mean_and_deviation(values: NDArray[np.float64]) -> tuple[float, float]:
    """On a thousand values, `np.mean` and `np.std` spend most of their time on their arguments."""
    mean = float(values.sum()) / len(values)
    return mean, math.sqrt(np.square(values - mean).sum() / len(values))


def _verdict(
    index: PassageIndex[Any],
    lookup: Lookup,
    corpus: View,
    searched: View,
    scored: Scored,
    admitted: NDArray[np.intp],
    keys: NDArray[np.float64],
    ranking: Ranking,
) -> Verdict | None:
    if lookup.why is None or (document := index.timeline.head_of(lookup.why, corpus.eligible)) is None:
        return None
    if not searched.eligible[document]:
        return Verdict("filtered", "it does not pass the filters")
    if lookup.why in ranking.artifact_ids:
        return Verdict("found", f"rank {ranking.ranks[ranking.artifact_ids.index(lookup.why)]}")
    own = ((index.documents.values == document) & corpus.live).nonzero()[0]
    if not len(own):
        return Verdict("no_vector", "it has no vector")
    if not scored.admitted[own].any():
        return Verdict("not_admitted", scored.shortfall(own))
    owners = index.documents.values[admitted]
    rivals = np.unique(owners[keys >= keys[owners == document].max()])
    order = "score" if np.array_equal(keys, scored.scores[admitted]) else "score and priors"
    return Verdict("below_depth", f"rank {len(rivals)} by {order}, and the depth is {lookup.depth}")
