"""What a search found. Each route makes its own response of it."""

from collections.abc import Iterator
from typing import NamedTuple

from cluster.catalog.heads import Head
from retrieval.pipeline import Candidate, Retrieval, Selection
from retrieval.ranking import Ranking
from schemas.families import Channel


class Hit(NamedTuple):
    head: Head
    candidate: Candidate


class SearchOutcome(NamedTuple):
    scope_id: str
    hits: list[Hit]
    retrieval: Retrieval
    selection: Selection
    degraded: tuple[str, ...]  # the reasons for `X-Scopefuse-Degraded`
    is_large: bool  # whether encoding the hits would hold up the event loop
    why_head: Head | None = None  # the artifact that the request's `why` names
    search_id: str | None = None  # in the query log, if the search was sampled

    def ranked(self) -> list[tuple[str, int, float]]:
        """Each hit's id and revision, and the score that placed it."""
        return [
            (found.artifact_id, head.search_view().revision, found.final_score) for head, found in self.hits
        ]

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
