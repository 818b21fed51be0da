"""Asking a reranker about a search's candidates."""

from itertools import islice

from cluster.catalog.browsing import neighbours_of
from cluster.concurrency.threads import COMPUTING
from cluster.models.rerankers.base import Reranker
from cluster.search.outcome import SearchOutcome
from retrieval.analysis.latin import is_mostly_latin
from retrieval.pipeline import RerankerScores

NEIGHBOUR_CHARACTERS = 300


async def reranker_scores(reranker: Reranker, ranked: SearchOutcome) -> dict[str, RerankerScores]:
    """For the hits in a script that it covers. Repeats that will be folded are sent once."""
    query, latin_only = ranked.retrieval.plan.query, await reranker.is_latin_only()
    with_neighbours = bool(query.wants_signals and query.lexical_neighbours)
    is_heavy = ranked.is_large or with_neighbours
    texts = await COMPUTING.run_if(is_heavy, ranked.scope_id, _texts, ranked, with_neighbours, latin_only)
    if not (every := [text for own in texts.values() for text in own]):
        return {}
    sent = list(dict.fromkeys(every)) if query.folds_repeats else every
    scores = await reranker.score(query.text, sent, ranked.scope_id)
    in_order = iter(
        scores if len(sent) == len(every) else map(dict(zip(sent, scores, strict=True)).__getitem__, every)
    )
    return {key: RerankerScores(*islice(in_order, len(own))) for key, own in texts.items()}


def _texts(ranked: SearchOutcome, with_neighbours: bool, latin_only: bool) -> dict[str, list[str]]:
    """Each hit's best passage, and the same after the record before it."""
    previous, texts = _previous_texts(ranked) if with_neighbours else {}, {}
    for hit in ranked.hits:
        text = hit.head.artifact().content["text"][slice(*ranked.best_span(hit))]
        if not latin_only or is_mostly_latin(text):
            before = previous.get((hit.scope_number, hit.artifact_id), "")[-NEIGHBOUR_CHARACTERS:]
            texts[hit.candidate.artifact_id] = [text, f"{before}\n{text}"] if before else [text]
    return texts


def _previous_texts(ranked: SearchOutcome) -> dict[tuple[int, str], str]:
    """Of the record before each hit in its thread, by the scope's number and the hit's id."""
    texts = {}
    for number, threads in ranked.threads(ranked.hits).items():
        neighbours, heads = neighbours_of(
            ranked.scopes[number].catalog, threads, ranked.retrieval.plan.query.where, 1
        )
        for id_, (before, _) in neighbours.items():
            if before and before[0] in heads:
                texts[number, id_] = heads[before[0]].artifact().content["text"]
    return texts
