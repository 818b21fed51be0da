"""The requests and responses of PowerContext's routes that serve atomic memories alone."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.api.artifacts import Ref
from schemas.api.content import AtomicText
from schemas.api.pages import PageRequest
from schemas.api.search import Filters, Query
from schemas.families import Mode
from schemas.fields import (
    ArtifactId,
    Count,
    InScope,
    Kind,
    RevisionNumber,
    Shape,
    TagMatch,
    WantedTags,
    length,
)


class MemoryState(Shape):
    artifact: Ref
    state: Literal["active", "forgotten"]
    state_version: int
    merged_into_id: None


class MemoryRecord(MemoryState):
    kind: str
    text: str


class MemoryChange(Shape):
    changed: bool
    records: list[MemoryRecord]


class Remember(InScope):
    kind: Kind
    text: AtomicText
    reason: Annotated[str, length(512, shortest=0)] | None = None
    expected_revision: RevisionNumber | None = Field(None, description="Retired; any number is refused.")


class MemorySelection(InScope):
    kind: Kind | None = None
    tags: WantedTags | None = None
    tag_match: TagMatch | None = None

    def filters(self) -> Filters:
        return Filters.of(kind=self.kind, tags=self.tags, tag_match=self.tag_match)


class MemoryListing(PageRequest, MemorySelection):
    states: (
        Annotated[
            list[Literal["active", "forgotten", "merged", "retired"]], Field(min_length=1, max_length=16)
        ]
        | None
    ) = Field(None, description="By default, `active`.")


class AtomicSearch(MemorySelection):
    query: Query
    mode: Mode = "text"
    limit: int = Field(20, ge=1, le=100)


class TagFilter(Shape):
    tags: WantedTags
    match: TagMatch = "all"


class MemorySearch(InScope):
    query: Query
    mode: Literal["auto", "fts", "vector", "hybrid"] = "auto"
    limit: int = Field(10, ge=1, le=50)
    tag_filter: TagFilter | None = None


class MemoryHit(Shape):
    memory: MemoryRecord
    score: float = Field(description="The raw sum of rank fusion: 1/61 for leading one channel.")
    matched_by: list[Literal["text", "vector"]]


class MemoryHits(Shape):
    mode: Mode
    hits: list[MemoryHit]


class MemoryRef(Ref):
    family: Literal["atomic-memory"]


class StateSeen(Shape):
    artifact: MemoryRef
    state_version: Count


class Forget(InScope):
    target: StateSeen
    state: Literal["forgotten"]


class RestorationTarget(Shape):
    artifact_id: ArtifactId
    revision: RevisionNumber | None = None


class Restore(InScope):
    target: RestorationTarget
    operation: Literal["restore"] = "restore"
    preview_token: None = None


class Restoration(Shape):
    changed: bool
    restored: list[Ref]
    retired: list[Ref] = Field(max_length=0)
    undo_merge_results: list[Ref] = Field(max_length=0)
