"""What the query log keeps of a search, and the feedback that labels it."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from schemas.fields import MemoryId, Shape
from schemas.storage.records import Record

SEARCH_ID_HEADER = "X-Scopefuse-Search-ID"
MAX_LABELS = 1000
MAX_GRADE = 100


@dataclass(slots=True, kw_only=True)
class LoggedSearch(Record):
    scope_id: str
    incarnation: str
    seq: int
    family: str
    request: str
    """A `SearchRequest` as JSON, with the mode, profile and clock that it was served with."""
    results: list[tuple[str, int, float]]
    """Each one's id, revision and score: the reranker's if it ran."""
    clock: int = 0
    """What expiry went by, in microseconds since 1970."""
    searched: list[tuple[str, str, int]] = field(default_factory=list)
    """With `also`, each scope's id, incarnation and sequence number. The results' ids are then `hit_key`s."""


def _few_labels(labels: Any) -> Any:
    if isinstance(labels, dict) and len(labels) > MAX_LABELS:
        raise ValueError(f"must have at most {MAX_LABELS} keys")
    return labels


class UnusedFeedback(Shape):
    note: str


class Feedback(Shape):
    search_id: Annotated[str, StringConstraints(pattern="^[0-9a-f]{32}$")] | None = Field(
        description=f"The search's `search_id` or `{SEARCH_ID_HEADER}` header. Null if it was not logged."
    )
    labels: Annotated[
        dict[MemoryId, Annotated[int, Field(ge=0, le=MAX_GRADE)]],
        Field(min_length=1, max_length=MAX_LABELS),
        BeforeValidator(_few_labels),
    ] = Field(description="A grade by id, returned or not: 0 is useless, and higher is better.")
