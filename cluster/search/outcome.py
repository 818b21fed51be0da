"""What a search found. Each route makes its own response of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cluster.catalog.heads import Head
from cluster.search.retriever import PinnedScope
from retrieval.passages.locating import best_span
from retrieval.pipeline import Candidate, Retrieval, Selection
from retrieval.ranking import Ranking
from schemas.families import Channel


class Hit(NamedTuple):
    head: Head
    candidate: Candidate
    """Its id is a `hit_key`."""
    scope: PinnedScope
    scope_number: int
    artifact_id: str
    repeats: Sequence[Head] = ()


class SearchOutcome(NamedTuple):
    scope_id: str
    scopes: list[PinnedScope]
    """Those that were searched."""
    hits: list[Hit]
    retrieval: Retrieval
    selection: Selection
    degraded: tuple[str, ...]  # the reasons for `X-Scopefuse-Degraded`
    is_large: bool  # whether encoding the hits would hold up the event loop
    why: tuple[str, Head | None] | None = None  # the key and the head of the artifact that the request names
    search_id: str | None = None  # in the query log, if the search was sampled

    def ranked(self) -> list[tuple[str, int, float]]:
        """Each hit's id and revision, and the score that placed it."""
        return [
            (found.artifact_id, head.status().revision, self.selection.placing_score(found))
            for head, found, *_ in self.hits
        ]

    @staticmethod
    def threads(hits: Iterable[Hit]) -> dict[int, defaultdict[str, list[str]]]:
        """The ids of the hits in each thread, by the number of its scope."""
        threads = defaultdict[int, defaultdict[str, list[str]]](lambda: defaultdict(list))
        for hit in hits:
            if (thread := hit.head.artifact().context.get("thread")) is not None:
                threads[hit.scope_number][thread].append(hit.artifact_id)
        return threads

    def matches(self, hit: Hit) -> Iterator[tuple[Channel, Ranking, int]]:
        """Each channel that returned the hit, with its ranking and the hit's position there."""
        for channel in self.retrieval.plan.family.channels:
            ranking = self.retrieval.rankings.get(channel.name)
            if ranking and hit.candidate.artifact_id in ranking.artifact_ids:
                yield channel, ranking, ranking.artifact_ids.index(hit.candidate.artifact_id)

    def matched_passages(self, hit: Hit) -> dict[str, int]:
        """The channels that gave the hit its score, each with the number of the passage that it matched."""
        weights = self.retrieval.plan.weights
        return {c.name: ranking.parts[at] for c, ranking, at in self.matches(hit) if weights[c.name]}

    def best_span(self, hit: Hit) -> tuple[int, int]:
        """Of the part of a memory's text that matched best."""
        return best_span_of(hit.head, hit.candidate.artifact_id, self.retrieval)


def best_span_of(head: Head, key: str, retrieval: Retrieval) -> tuple[int, int]:
    if not (status := head.status()).is_in_passages:
        return 0, status.text_length
    rankings = ((retrieval.plan.weights[name], ranking) for name, ranking in retrieval.rankings.items())
    matches = [
        (weight, own, own.artifact_ids.index(key)) for weight, own in rankings if key in own.artifact_ids
    ]
    return best_span(head.artifact(), matches)
