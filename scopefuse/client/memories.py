"""Memories, as the client takes and gives them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, Required, SupportsFloat, TypedDict

from scopefuse.client.errors import invalid_argument

LONGEST_ID = 512

Tags = list[str] | tuple[str, ...]  # not Sequence, which a single string would pass for
Time = datetime | str
Duration = timedelta | float
Vector = Collection[SupportsFloat]
Where = Mapping[str, Any]
IfExists = Literal["merge", "replace", "skip", "refuse"]
Order = Literal[
    "time", "-time", "created", "-created", "updated", "-updated", "position", "-position", "id", "-id"
]


class SharedFacts(TypedDict, total=False):
    """What several messages can have in common."""

    kind: str | None
    tags: Tags | None
    metadata: Mapping[str, Any] | None
    time: Time | None
    expires: Time | None
    ttl: Duration | None


class _OwnFacts(SharedFacts, total=False):
    thread: str | None
    position: int | None
    author: str | None
    vector: Vector | None


class Facts(_OwnFacts, total=False):
    id: str | None


class NewMemory(Facts, total=False):
    text: Required[str]


class Changes(_OwnFacts, total=False):
    text: str


class ScopeSettings(TypedDict, total=False):
    profile: str | None
    ttl: Duration | None


@dataclass(frozen=True, kw_only=True)
class Memory:
    id: str
    revision: int
    text: str
    kind: str
    tags: list[str]
    metadata: dict[str, Any]
    created: datetime
    updated: datetime
    time: datetime | None = None
    """When it was said or happened, if that was given."""
    expires: datetime | None = None
    thread: str | None = None
    position: int | None = None
    author: str | None = None


class Span(NamedTuple):
    """In characters of the whole text."""

    start: int
    end: int


@dataclass(frozen=True, kw_only=True)
class Hit(Memory):
    scope: str
    score: float
    """From 0 to 1."""
    passage: Span
    """The part that matched best."""
    is_cut: bool = False
    """Whether `text` is only that part, because of `max_chars`."""
    repeats: list[str] = field(default_factory=list)
    before: list[Memory] = field(default_factory=list)
    after: list[Memory] = field(default_factory=list)
    explain: dict[str, Any] | None = None
    went_without: tuple[str, ...] = ()
    """What its search had to do without, such as `text-fallback`."""
    search_id: str | None = field(default=None, compare=False)
    """For `feedback`. None unless the query log took the search."""


class Hits(list[Hit]):
    """The best first, with what is known of the search even if it found nothing."""

    went_without: tuple[str, ...] = ()
    search_id: str | None = None
    explain: dict[str, Any] | None = None


def checked_id(id: object, parameter: str = "id") -> str:
    if not (isinstance(id, str) and 0 < len(id) <= LONGEST_ID):
        raise invalid_argument(parameter, f"must be text of 1 to {LONGEST_ID} characters")
    return id


def memory_from(answer: Mapping[str, Any]) -> Memory:
    return Memory(**_memory_fields(answer))


def hits_from(answer: Mapping[str, Any]) -> Hits:
    hits = Hits()
    hits.went_without, hits.search_id = tuple(answer["went_without"]), answer["search_id"]
    hits.explain = answer.get("explain")
    hits.extend(
        Hit(
            **_memory_fields(result),
            **{name: result[name] for name in ("scope", "score", "is_cut", "repeats")},
            passage=Span(result["passage"]["start"], result["passage"]["end"]),
            before=list(map(memory_from, result["before"])),
            after=list(map(memory_from, result["after"])),
            explain=result.get("explain"),
            went_without=hits.went_without,
            search_id=hits.search_id,
        )
        for result in answer["results"]
    )
    return hits


def _memory_fields(answer: Mapping[str, Any]) -> dict[str, Any]:
    """By name, since a later server may answer with more."""
    fields = {name: answer[name] for name in Memory.__annotations__}
    times = ("time", "expires", "created", "updated")
    return fields | {name: datetime.fromisoformat(fields[name]) for name in times if fields[name]}
