"""From a channel's score for every passage to its ranking of artifacts."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.context.neighbours import runs
from retrieval.context.priors import PRIORS, prior_values
from retrieval.index.passage_index import IndexView, PassageIndex, Passing
from retrieval.index.repeats import are_crowded, with_room_for_repeats
from retrieval.query import ChannelQuery
from retrieval.ranking import ChannelReport, Distribution, Floats, Measurements, Ranking, Verdict
from schemas.families import Channel

# Scores closer than this, relative to their size, differ by rounding alone.
TIE = 1e-12


class Scored(NamedTuple):
    """A channel's scores, and its admission, of every passage of the index."""

    scores: Floats
    admitted: NDArray[np.bool_]
    shortfall: Callable[[NDArray[np.intp]], str]
    """Why the best of some passages was not admitted."""
    terms: Callable[[NDArray[np.intp]], list[Sequence[str]]] | None = None
    """The query's words that each of some passages holds."""
    plain_cosines: Floats | None = None
    sample: NDArray[np.intp] | None = None
    """If only some passages have scores: the heads that stand for all in the statistics."""
    full_score: float = 1
    measured: Mapping[str, NDArray[Any]] = {}
    """For the second stage. A head has the highest of its passages'."""
    fingerprints: NDArray[Any] | None = None
    """Equal for passages with the same text."""
    has_subject: bool = True
    lean: Floats | None = None
    """Far less than any difference of scores. It decides between passages that tie at the cut."""


def rank(
    index: PassageIndex[Any],
    channel: Channel,
    corpus: IndexView,
    searched: Passing,
    scored: Scored,
    query: ChannelQuery,
) -> Ranking:
    admitted = (scored.admitted & searched.passages).nonzero()[0]
    if query.fills and len(admitted) < query.depth:
        others = (searched.passages & ~scored.admitted).nonzero()[0]
        admitted = np.union1d(admitted, others[scored.scores[others].argsort(kind="stable")[-query.depth :]])
    cut_scores = scored.scores[admitted]
    distribution = None
    if query.wants_distribution:
        heads = corpus.derived("heads", lambda: corpus.eligible.nonzero()[0])
        distribution = _distribution(index, corpus, heads, scored, query.wants_report)
        boosts, weights = None, dict(query.priors)
        for name, values in prior_values(index, corpus, query).items():
            values = values * np.float32(weights[name])
            distribution.priors[name] = values if len(heads) == len(values) else values[heads]
            if PRIORS[name].before_cut:
                boosts = values if boosts is None else boosts + values
        if boosts is not None:
            cut_scores = cut_scores + (distribution.deviation or 1) * boosts[index.documents.values[admitted]]

    if scored.lean is not None:
        cut_scores = cut_scores + scored.lean[admitted]
    fingerprints = scored.fingerprints if query.folds_repeats else None
    ranking, passages = best_per_artifact(
        index, channel, admitted, cut_scores, scored.scores, query.depth, fingerprints
    )
    if not scored.has_subject:
        ranking = ranking._replace(has_subject=False)
    if scored.plain_cosines is not None:
        ranking = ranking._replace(plain_cosines=scored.plain_cosines[passages].tolist())
    if scored.full_score != 1:
        ranking = ranking._replace(full_score=scored.full_score)
    if corpus.has_layers:
        ranking = _with_passage_matches(ranking, index, corpus, passages, scored)
    if distribution:
        ids = query.distribution_ids
        covered = index.timeline.heads_of(ids, corpus.eligible) if ids else index.documents.values[passages]
        positions = heads.searchsorted(covered)
        listed = (
            distribution._replace(positions=positions) if ids is None else distribution.narrowed(positions)
        )
        ranking = ranking._replace(distribution=listed)
    if query.wants_report:
        report = ChannelReport(
            int(np.count_nonzero(searched.documents)),
            len(np.unique(index.documents.values[admitted])),
            scored.terms(passages) if scored.terms else [],
            _verdict(index, query, corpus, searched, scored, admitted, cut_scores, ranking),
        )
        ranking = ranking._replace(report=report)
    return ranking


def _with_passage_matches(
    ranking: Ranking, index: PassageIndex[Any], corpus: IndexView, best: NDArray[np.intp], scored: Scored
) -> Ranking:
    """So that the channels can be heard together on which passage of a long text matched."""
    documents = index.documents.values
    counts = corpus.derived("passage counts", lambda: np.bincount(documents).astype(np.int16))[
        documents[best]
    ]
    scores = scored.scores if scored.plain_cosines is None else scored.plain_cosines
    matches = scores[runs(best - index.parts.values[best], counts.astype(np.intp))] / (scored.full_score or 1)
    return ranking._replace(passage_counts=counts.tolist(), passage_matches=matches.astype(np.float32))


def best_per_artifact(
    index: PassageIndex[Any],
    channel: Channel,
    admitted: NDArray[np.intp],
    cut_scores: Floats,
    scores: Floats,
    depth: int,
    fingerprints: NDArray[Any] | None = None,
) -> tuple[Ranking, NDArray[np.intp]]:
    """The `depth` artifacts that lead by `cut_scores`, which include priors, by score; and each one's best passage."""
    if not len(admitted):
        return Ranking(), admitted
    chosen, positions = _best_passages(index, admitted, cut_scores, depth)
    if fingerprints is not None and are_crowded(fingerprints[chosen], depth):
        chosen = with_room_for_repeats(
            lambda count: _best_passages(index, admitted, cut_scores, count, in_order=True)[0],
            depth,
            fingerprints,
            index.documents.values,
            index.timeline.contexts(),
        )
    chosen = _best_first(index, chosen, scores[chosen])
    owners = index.documents.values[chosen].tolist()
    ids = list(map(index.timeline.artifact_ids.__getitem__, owners))
    revisions = list(map(index.timeline.revisions.__getitem__, owners))
    # Only a topic's chunks leave gaps: having layers earns no second vote, and costs others nothing.
    ranks = [position + 1 for position in positions] if channel.sees == "detail" else range(1, len(ids) + 1)
    parts = index.parts.values[chosen].tolist()
    return Ranking(ids, revisions, scores[chosen].tolist(), ranks, parts), chosen


def _best_passages(
    index: PassageIndex[Any],
    admitted: NDArray[np.intp],
    cut_scores: Floats,
    depth: int,
    in_order: bool = False,
) -> tuple[NDArray[np.intp], Sequence[int]]:
    """The best passage of each of the `depth` best documents, and their sorted positions among all passages."""
    documents, count = index.documents.values, depth
    while True:
        leading = _highest(cut_scores, count)
        passages = admitted[leading]
        if (
            not in_order
            and len(passages) <= depth
            and len(set(documents[passages].tolist())) == len(passages)
        ):
            return passages, range(len(passages))  # no document twice, and no tie at the cut
        passages = _best_first(index, passages, cut_scores[leading])
        # Backwards, so that a document is left with its first position.
        firsts = dict(zip(documents[passages[::-1]].tolist(), range(len(passages) - 1, -1, -1), strict=True))
        if len(firsts) >= depth or count >= len(admitted):
            positions = sorted(firsts.values())[:depth]
            return passages[positions], positions
        count *= 4


def _best_first(index: PassageIndex[Any], passages: NDArray[np.intp], scores: Floats) -> NDArray[np.intp]:
    """Highest first. Ties go by artifact id, then by position in the artifact."""
    values = scores.tolist()
    if len(set(values)) == len(values):
        return passages[scores.argsort(kind="stable")[::-1]]  # the default is slow to start on a few values
    ids = map(index.timeline.artifact_ids.__getitem__, index.documents.values[passages].tolist())
    rows = sorted(zip((-scores).tolist(), ids, passages.tolist(), strict=True))
    return np.array([row[2] for row in rows], np.intp)


def _highest(scores: Floats, count: int) -> NDArray[np.intp] | slice:
    """Selects the highest scores, and all that tie with the last of them, since ids break ties."""
    if len(scores) <= count:
        return slice(None)
    leading: NDArray[np.bool_] = scores >= np.partition(scores, -count)[-count]
    return leading.nonzero()[0]


def _distribution(
    index: PassageIndex[Any], corpus: IndexView, heads: NDArray[np.intp], scored: Scored, with_raws: bool
) -> Distribution:
    documents = index.documents.values

    live = slice(None) if corpus.sees_all_passages else corpus.live

    has_one_each = corpus.derived("one passage each", lambda: np.array_equal(documents[corpus.live], heads))

    def best_of_each_head(scores: NDArray[Any]) -> NDArray[Any]:
        if has_one_each:
            return scores[live]
        best = np.full(len(corpus.eligible), np.nan)
        np.fmax.at(best, documents[live], scores[live])
        return best[heads]

    scores = best_of_each_head(scored.scores)
    known = scores if scored.sample is None else scores[heads.searchsorted(scored.sample)]
    drawn = len(known)
    known = known if corpus.all_have_scores else known[~np.isnan(known)]
    mean, deviation = _mean_and_deviation(known) if len(known) else (0.0, 0.0)
    raws = None
    if with_raws:
        raws = scores if scored.plain_cosines is None else best_of_each_head(scored.plain_cosines)
    deviation, size = (
        deviation if deviation > TIE * abs(mean) else 0.0,
        len(heads) * len(known) // (drawn or 1),
    )
    measured = Measurements.of({name: best_of_each_head(values) for name, values in scored.measured.items()})
    best = float(scores.max(initial=0)) / (scored.full_score or 1) if "thread" in scored.measured else 0
    return Distribution(scores, mean, deviation, heads[:0], {}, raws, size, measured, best)


def _mean_and_deviation(values: Floats) -> tuple[float, float]:
    """On a thousand values, `np.mean` and `np.std` spend most of their time on their arguments."""
    mean = float(values.sum()) / len(values)
    return mean, math.sqrt(np.square(values - mean).sum() / len(values))


def _verdict(
    index: PassageIndex[Any],
    query: ChannelQuery,
    corpus: IndexView,
    searched: Passing,
    scored: Scored,
    admitted: NDArray[np.intp],
    cut_scores: Floats,
    ranking: Ranking,
) -> Verdict | None:
    if query.why is None or (document := index.timeline.head_of(query.why, corpus.eligible)) is None:
        return None
    if not searched.documents[document]:
        return Verdict("filtered", "it does not pass the filters")
    if query.why in ranking.artifact_ids:
        return Verdict("found", f"rank {ranking.ranks[ranking.artifact_ids.index(query.why)]}")
    passages = ((index.documents.values == document) & corpus.live).nonzero()[0]
    if document in index.uncovered.values:
        return Verdict("no_vector", "the model does not cover its script")
    if not len(passages):
        return Verdict("no_vector", "it has no vector")
    if not scored.admitted[passages].any():
        return Verdict("not_admitted", scored.shortfall(passages))
    owners = index.documents.values[admitted]
    rivals = np.unique(owners[cut_scores >= cut_scores[owners == document].max()])
    order = "score" if np.array_equal(cut_scores, scored.scores[admitted]) else "score and priors"
    return Verdict("below_depth", f"rank {len(rivals)} by {order}, and the depth is {query.depth}")
