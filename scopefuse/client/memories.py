"""Memories, as the client takes and gives them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Required, TypedDict

Tags = list[str] | tuple[str, ...]  # not Sequence, which a single string would pass for


class Facts(TypedDict, total=False):
    id: str
    kind: str
    tags: Tags
    metadata: Mapping[str, Any]
    thread: str
    position: int
    time: datetime | str
    author: str


class NewMemory(Facts, total=False):
    text: Required[str]


@dataclass(frozen=True, kw_only=True)
class Memory:
    id: str
    revision: int
    text: str
    kind: str
    tags: list[str]
    metadata: dict[str, Any]
    time: datetime
    thread: str | None = None
    position: int | None = None
    author: str | None = None


@dataclass(frozen=True, kw_only=True)
class Hit(Memory):
    score: float
    """From 0 to 1."""
    went_without: tuple[str, ...] = ()
    """What its search had to do without, such as `unembedded-records`."""


def memory_fields(artifact: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
    context = {name: facts["context"].get(name) for name in ("thread", "position", "author")}
    return {
        "id": artifact["artifact_id"],
        "revision": artifact["revision"],
        "text": artifact["content"]["text"],
        "kind": artifact["content"]["kind"],
        "tags": facts["tags"],
        "metadata": facts["metadata"],
        "time": datetime.fromisoformat(facts["context"]["time"]),
        **context,
    }
