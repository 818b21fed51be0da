"""From a channel's scores of passages to its ranking of artifacts."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

from collections.abc import Sequence
from typing import Any

import numpy as np

from retrieval.context.priors import PriorOf, priors_for
from retrieval.index.leaders import Leaders, best_first
from retrieval.index.passage_index import PassageIndex, Passing
from retrieval.index.repeats import are_crowded, with_room_for_repeats
from retrieval.index.scoring import ByPassage, Moments, Scored
from retrieval.index.views import IndexView, Listing
from retrieval.kernels import Bools, Longs
from retrieval.query import ChannelQuery
from retrieval.ranking import NO_MEASUREMENTS, ChannelReport, Distribution, Measurements, Ranking, Verdict
from schemas.families import Channel


def rank(
    index: PassageIndex[Any],
    channel: Channel,
    corpus: IndexView,
    searched: Passing,
    scored: Scored,
    query: ChannelQuery,
) -> Ranking:
    admitted = scored.admitted
    if query.fills and len(admitted) < query.depth:
        admitted = _filled(admitted, searched.passages, scored.scores, query.depth)
    moments, priors = Moments(), list[PriorOf]()
    if query.wants_distribution:
        moments, priors = scored.moments(), priors_for(index, corpus, query)
    leaders = Leaders(
        index,
        admitted,
        scored.scores.take(admitted),
        priors,
        moments.deviation or 1,
        scored.prefers_newer,
        corpus.is_one_each,
    )
    fingerprints = scored.fingerprints if query.folds_repeats else None
    candidates, passages = best_per_artifact(
        index, channel, leaders, scored.scores, query.depth, fingerprints
    )
    distribution = None
    if query.wants_distribution:
        owners = index.documents.values.take(passages)
        listing = corpus.all_heads() if query.distribution_ids is None else corpus.listing(np.sort(owners))
        distribution = _distribution(
            listing, listing.documents.searchsorted(owners), scored, moments, priors, query
        )
    ranking = Ranking(
        *candidates,
        plain_cosines=() if scored.plain_cosines is None else scored.plain_cosines.take(passages).tolist(),
        distribution=distribution,
        full_score=scored.full_score,
        has_subject=scored.has_subject,
    )
    if corpus.has_layers:
        ranking = _with_passage_matches(
            ranking, corpus.listing(index.documents.values.take(passages)), scored
        )
    if query.wants_report:
        report = ChannelReport(
            int(np.count_nonzero(searched.documents)),
            len(np.unique(index.documents.values[admitted])),
            scored.terms(passages) if scored.terms else [],
            _verdict(index, query, corpus, searched, scored, leaders, ranking),
        )
        ranking = ranking._replace(report=report)
    return ranking


def list_scores(
    index: PassageIndex[Any], corpus: IndexView, listing: Listing, scored: Scored, query: ChannelQuery
) -> Ranking:
    """The answer to a second call: only a distribution, without moments, of the heads asked about."""
    priors = priors_for(index, corpus, query)
    return Ranking(
        distribution=_distribution(listing, listing.passages[:0], scored, Moments(), priors, query)
    )


def _filled(admitted: Longs, passing: Bools, scores: ByPassage, depth: int) -> Longs:
    others = np.setdiff1d(passing.nonzero()[0], admitted, assume_unique=True)
    return np.union1d(admitted, others[scores.take(others).argsort(kind="stable")[-depth:]])


def _with_passage_matches(ranking: Ranking, candidates: Listing, scored: Scored) -> Ranking:
    """So that the channels can be heard together on which passage of a long text matched."""
    scores = scored.scores if scored.plain_cosines is None else scored.plain_cosines
    matches = scores.take(candidates.passages) / (scored.full_score or 1)
    counts = [1] * len(matches) if candidates.sizes is None else candidates.sizes.tolist()
    return ranking._replace(passage_counts=counts, passage_matches=matches.astype(np.float32))


def best_per_artifact(
    index: PassageIndex[Any],
    channel: Channel,
    leaders: Leaders,
    scores: ByPassage,
    depth: int,
    fingerprints: ByPassage | None = None,
) -> tuple[tuple[list[str], list[int], list[float], Sequence[int], list[int]], Longs]:
    """The `depth` artifacts that lead, by score, as the first fields of a `Ranking`; and each one's best passage."""
    chosen, positions = leaders.best(depth)
    if fingerprints is not None and are_crowded(fingerprints.take(chosen), depth):
        chosen = with_room_for_repeats(
            lambda count: leaders.best(count, in_order=True)[0],
            depth,
            fingerprints,
            index.documents.values,
            index.timeline.contexts,
        )
    order = best_first(index, chosen, own := scores.take(chosen))
    owners = index.documents.values.take(chosen := chosen.take(order))
    ids, revisions = index.timeline.ids_of(owners), index.timeline.revisions.values.take(owners).tolist()
    # Only a topic's chunks leave gaps: having layers earns no second vote, and costs others nothing.
    ranks = [position + 1 for position in positions] if channel.sees == "detail" else range(1, len(ids) + 1)
    return (ids, revisions, own.take(order).tolist(), ranks, index.parts.values.take(chosen).tolist()), chosen


def _distribution(
    listing: Listing,
    positions: Longs,
    scored: Scored,
    moments: Moments,
    priors: list[PriorOf],
    query: ChannelQuery,
) -> Distribution:
    passages, raws, measured = listing.passages, None, NO_MEASUREMENTS
    scores = listing.best_of_each(scored.scores.take(passages))
    if query.wants_report:
        plain = scored.plain_cosines
        raws = scores if plain is None else listing.best_of_each(plain.take(passages))
    if scored.measure:
        names, rows = scored.measure(passages)
        measured = Measurements(names, listing.best_of_each(rows))
    best = moments.highest / (scored.full_score or 1) if "thread" in measured.names else 0
    values = {prior.name: prior.of(listing.documents) for prior in priors}
    return Distribution(
        scores, moments.mean, moments.deviation, positions, values, raws, moments.size, measured, best
    )


def _verdict(
    index: PassageIndex[Any],
    query: ChannelQuery,
    corpus: IndexView,
    searched: Passing,
    scored: Scored,
    leaders: Leaders,
    ranking: Ranking,
) -> Verdict | None:
    if query.why is None or not len(heads := index.timeline.heads_of([query.why], corpus.eligible)):
        return None
    if not searched.documents[document := heads[0]]:
        return Verdict("filtered", "it does not pass the filters")
    if query.why in ranking.artifact_ids:
        return Verdict("found", f"rank {ranking.ranks[ranking.artifact_ids.index(query.why)]}")
    if document in index.uncovered.values:
        return Verdict("no_vector", "the model does not cover its script")
    if not len(passages := corpus.listing(heads).passages):
        return Verdict("no_vector", "it has no vector")
    if not np.isin(passages, scored.admitted).any():
        return Verdict("not_admitted", scored.shortfall(passages))
    owners, lifted = (
        index.documents.values[leaders.admitted],
        leaders.lifted(leaders.admitted, leaders.scores),
    )
    rivals = np.unique(owners[lifted >= lifted[owners == document].max()])
    order = "score" if np.array_equal(lifted, leaders.scores) else "score and priors"
    return Verdict("below_depth", f"rank {len(rivals)} by {order}, and the depth is {query.depth}")
