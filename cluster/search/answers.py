"""What a search is run against, and what it finds."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cluster.catalog.catalog import Catalog
from cluster.catalog.heads import Head
from cluster.channels.loading import IndexKey, VectorTableRef
from cluster.channels.warm import IndexVersion
from retrieval.explaining import Retrieval
from retrieval.pipeline import Candidate, Selection
from retrieval.ranking import Ranking
from schemas.families import Channel, Family
from schemas.storage.records import ScopeRecord

LARGE_BYTES = 32 * 2**10  # of records; to decode or encode more would hold up an event loop


def are_large(heads: Iterable[Head]) -> bool:
    return sum(len(head.body) for head in heads) > LARGE_BYTES


class Pin(NamedTuple):
    """A scope as of one sequence number."""

    scope_id: str
    catalog: Catalog
    seq: int
    record: ScopeRecord
    is_past: bool = False
    """Then even what has left search since is a result."""
    vectors_in_hindsight: bool = False
    """Then vectors that a job made later count too."""

    def tokens(self, family: Family) -> IndexVersion:
        return IndexVersion(
            IndexKey(self.scope_id, self.record.incarnation, family.name, self.record.analyzer), self.seq
        )

    def vectors(self, family: Family, model_id: str) -> IndexVersion:
        record = self.record
        key = IndexKey(
            self.scope_id, record.incarnation, family.name, model_id, record.width, self.vectors_in_hindsight
        )
        if (table := record.table) is None:
            return IndexVersion(key, self.seq)
        holds_them = table["model"] == model_id and family.name in table["families"]
        return IndexVersion(
            key, self.seq, VectorTableRef(table["seq"], table["name"] if holds_them else None, table["rows"])
        )


class Hit(NamedTuple):
    head: Head
    candidate: Candidate


class Answer(NamedTuple):
    hits: list[Hit]
    retrieval: Retrieval
    selection: Selection
    pin: Pin
    went_without: tuple[str, ...]
    asked_about: Head | None = None
    """The artifact that `why` names."""
    search_id: str | None = None
    """In the query log, if it was sampled."""

    @property
    def is_large(self) -> bool:
        return are_large(hit.head for hit in self.hits)

    def ranked(self) -> list[tuple[str, int, float]]:
        """Each hit's id and revision, and the score that placed it."""
        return [(found.artifact_id, head.listing().revision, found.final_score) for head, found in self.hits]

    def matches(self, family: Family, hit: Hit) -> Iterator[tuple[Channel, Ranking, int]]:
        """Each channel that returned the hit, with its ranking and the hit's position there."""
        for channel in family.channels:
            ranking = self.retrieval.rankings.get(channel.name)
            if ranking and hit.candidate.artifact_id in ranking.artifact_ids:
                yield channel, ranking, ranking.artifact_ids.index(hit.candidate.artifact_id)

    def deciding_parts(self, family: Family, hit: Hit) -> dict[str, int]:
        """The channels that gave the hit its score, each with the passage that it matched."""
        weights = self.retrieval.plan.weights
        return {
            c.name: ranking.parts[place] for c, ranking, place in self.matches(family, hit) if weights[c.name]
        }
