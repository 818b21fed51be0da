"""The requests and responses of the memory routes. In a request, `null` stands for a field's default."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from schemas.api.artifacts import Layers
from schemas.api.content import MemoryText
from schemas.api.explanations import ResultExplanation, SearchExplanation
from schemas.api.search import DEFAULT_LIMIT, MemorySearchRequest, Query, Share
from schemas.api.where import Where
from schemas.families import ATOMIC
from schemas.fields import (
    Count,
    Kind,
    Label,
    MemoryId,
    Metadata,
    Omittable,
    RevisionNumber,
    ScopeId,
    Shape,
    Tags,
    Time,
    TimeToLive,
    Vector,
    artifact_id_of,
    length,
    refused_key,
    unit_vector,
)

DEFAULT_KIND = "note"
MAX_MEMORIES = 1000
MAX_IDS = 10_000
DEFAULT_PAGE = 50
DEFAULT_ORDER = "-time"
MAX_FURTHER_SCOPES = 15
MAX_FURTHER_COUNTED = 99
MAX_NEIGHBOURS = 10
ENGINE_FIELDS = frozenset(MemorySearchRequest.model_fields)
_DEFAULTS = MemorySearchRequest.model_construct(query="")
CLEARED_BY_NULL = "thread", "position", "author", "time", "expires", "ttl"

Ids = Annotated[list[MemoryId], Field(max_length=MAX_IDS, fail_fast=True)]
State = Literal["active", "forgotten"]
Cursor = Annotated[
    str,
    length(8192, shortest=0),
    Field(description="The `next_cursor` of the page before, at most an hour old."),
]
Order = Literal[
    "time", "-time", "created", "-created", "updated", "-updated", "position", "-position", "id", "-id"
]
IfExists = Literal["merge", "replace", "skip", "refuse"]
# As floats, a batch's vectors take eight times the room, and long to hand from one process to another.
PackedVector = Annotated[Vector, AfterValidator(lambda numbers: unit_vector(np.array(numbers)))]


class _Fields(Shape):
    kind: Kind | None = Field(None, description=f"By default `{DEFAULT_KIND}`.")
    tags: Tags | None = None
    metadata: Metadata | None = None
    thread: Label | None = None
    position: Count | None = Field(None, description="Its place in the thread.")
    author: Label | None = None
    time: Time | None = Field(None, description="When it was said or happened. UTC unless it names a zone.")
    expires: Time | None = Field(None, description="From then on it is invisible, and is soon erased.")
    ttl: TimeToLive | None = Field(None, description="In place of `expires`: seconds from now.")
    vector: PackedVector | None = Field(None, description="Your own embedding of the text.")

    @model_validator(mode="after")
    def _expires_once(self) -> Self:
        if self.expires is not None and self.ttl is not None:
            raise refused_key("ttl", "stands in for expires; give only one of them")
        return self


class NewMemory(_Fields):
    """For a known id, the fields that are left out keep their values."""

    text: MemoryText
    id: MemoryId | None = Field(None, description="By default the server makes one.")

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and name != "id"}


class AddMemories(Shape):
    memories: list[NewMemory] = Field(max_length=MAX_MEMORIES)
    if_exists: IfExists | None = Field(
        None,
        description="What a known id does. By default `merge`, which keeps the fields that are left out.",
    )


class Added(Shape):
    ids: list[str] = Field(description="In order, without those that were skipped.")


class Changes(_Fields):
    """A key of `metadata` replaces its old value. `null` removes such a key, or a field that may be null."""

    text: MemoryText | None = None

    def given(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return {name: value for name, value in given.items() if value is not None or name in CLEARED_BY_NULL}

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.given():
            raise ValueError("must hold a field to change")
        return self


class Selection(Shape):
    """Give exactly one of `ids` and `where`."""

    ids: Ids | None = None
    where: Where | None = None

    @model_validator(mode="after")
    def _selects_in_one_way(self) -> Self:
        if (self.ids is None) == (self.where is None):
            raise ValueError("give exactly one of ids and where")
        if self.where == {}:
            raise refused_key("where", "must not be empty, since it would take every memory of the scope")
        return self


class UpdateMemories(Selection):
    set: Changes
    if_revision: RevisionNumber | None = Field(
        None, description="With one id: refuse unless the memory is at this revision."
    )

    @model_validator(mode="after")
    def _checks_one_memory(self) -> Self:
        if self.if_revision is not None and len(self.ids or ()) != 1:
            raise refused_key("if_revision", "needs ids, with exactly one")
        return self


class Counted(Shape):
    count: int = Field(description="Of the memories that matched.")


class Memory(Shape):
    id: str
    text: str
    kind: str
    tags: list[str]
    metadata: dict[str, Any]
    thread: str | None
    position: int | None
    author: str | None
    time: str | None
    expires: str | None
    revision: int
    created: str
    updated: str


class ListMemories(Shape):
    where: Where | None = None
    ids: Ids | None = Field(None, description="Only these, even if they have been forgotten.")
    state: State | None = Field(None, description="By default `active`, or with `ids` either.")
    order: Order | None = Field(None, description="By default `-time`, the newest first.")
    limit: int | None = Field(None, ge=1, le=MAX_MEMORIES, description=f"By default {DEFAULT_PAGE}.")
    offset: Count | None = Field(None, description="How many to skip before the first page.")
    cursor: Cursor | None = None


class MemoryPage(Shape):
    items: list[Memory]
    count: int = Field(description="Of all that match, on every page.")
    next_cursor: str | None


class ListHistory(Shape):
    id: MemoryId
    limit: int | None = Field(None, ge=1, le=100, description=f"By default {DEFAULT_PAGE}.")
    cursor: Cursor | None = None


class MemoryRevision(Memory):
    state: State
    layers: Layers


class ListNeighbours(Shape):
    id: MemoryId
    around: int | None = Field(
        None, ge=1, le=MAX_NEIGHBOURS, description=f"How many each way. By default {MAX_NEIGHBOURS}."
    )


class Neighbourhood(Shape):
    """Both in the thread's order."""

    before: list[Memory]
    after: list[Memory]


class CountMemories(Shape):
    where: Where | None = None
    also: Annotated[list[ScopeId], Field(max_length=MAX_FURTHER_COUNTED)] | None = Field(
        None, description="Further scopes to count in."
    )


class Counts(Shape):
    counts: dict[str, int] = Field(description="By scope, of the memories that match.")


class SearchMemories(Shape):
    query: Query | None = Field(None, description="Needed unless `vector` is given.")
    limit: int | None = Field(None, ge=1, le=ATOMIC.max_limit, description=f"By default {DEFAULT_LIMIT}.")
    where: Where | None = None
    mode: Literal["auto", "text", "vector", "hybrid"] | None = Field(
        None, description="By default `auto`: hybrid while the scope's model answers, and else text."
    )
    profile: Label | None = Field(None, description="By default the scope's, the server's, or `contextual`.")
    min_score: Share | None = None
    fill: bool | None = Field(None, description="Fill `limit` with the nearest memories, relevant or not.")
    also: Annotated[list[ScopeId], Field(max_length=MAX_FURTHER_SCOPES)] | None = Field(
        None, description="Further scopes to search, in one ranking."
    )
    around: int | None = Field(None, ge=0, le=MAX_NEIGHBOURS, description="Neighbours each way in a thread.")
    max_chars: int | None = Field(None, ge=1, lt=2**53, description="For all the text in the answer.")
    vector: Vector | None = Field(None, description="The query's, in a scope of given vectors.")
    now: Time | None = Field(None, description="The clock and zone that dates in the query are read by.")
    explain: bool | None = None
    why: MemoryId | None = Field(None, description="Also explain what became of this memory.")

    @model_validator(mode="after")
    def _has_what_its_mode_needs(self) -> Self:
        if self.query is None and (self.vector is None or self.mode in ("text", "hybrid")):
            raise refused_key("query", "is needed, unless the search is by `vector` alone")
        return self

    def for_the_engine(self) -> MemorySearchRequest:
        mode = "vector" if self.query is None else None if self.mode == "auto" else self.mode
        fields = vars(self) | {
            "query": self.query or "",
            "mode": mode,
            "why": self.why and artifact_id_of(self.why),
        }
        given: dict[str, Any] = {
            name: value for name, value in fields.items() if value is not None and name in ENGINE_FIELDS
        }
        return _DEFAULTS.model_copy(update=given)  # `model_construct` takes several times as long


class Span(Shape):
    """In characters of the whole text."""

    start: int
    end: int


class Hit(Memory):
    scope: str
    score: Share
    passage: Span = Field(description="The part that matched best.")
    is_cut: bool = Field(description="Whether `text` is only that part, because of `max_chars`.")
    repeats: list[str] = Field(description="The ids of the memories that were folded into this one.")
    before: list[Memory] = Field(description="With `around`: its neighbours, in the thread's order.")
    after: list[Memory]
    explain: Omittable[ResultExplanation] = None


class Results(Shape):
    results: list[Hit]
    went_without: list[str] = Field(description="What the search had to do without, such as `text-fallback`.")
    search_id: str | None = Field(description="For feedback. Null unless the query log took this search.")
    explain: Omittable[SearchExplanation] = None
