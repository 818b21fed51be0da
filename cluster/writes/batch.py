"""The edit behind a batch: artifacts under the caller's own ids, safe to repeat."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import orjson

from cluster.writes.draft import Draft
from cluster.writes.lifecycle import invalid_transition
from cluster.writes.memory_facts import would_change
from schemas.api.artifacts import CheckedItem
from schemas.errors import invalid
from schemas.families import ATOMIC
from schemas.storage.records import RETIRED, Artifact


def put_batch(items: Sequence[CheckedItem], draft: Draft) -> list[Artifact]:
    first_indexes: dict[tuple[str, str], int] = {}
    for index, item in enumerate(items):
        if (first := first_indexes.setdefault((item["family"], item["artifact_id"]), index)) != index:
            raise invalid(["artifacts", index, "artifact_id"], f"repeats the id of artifact {first}")
    draft.create_scope_if_new()
    for family in {family for family, _ in first_indexes}:
        draft.prefetch(family, (item["artifact_id"] for item in items if item["family"] == family))
    return [_put(index, item, draft) for index, item in enumerate(items)]


def _put(index: int, item: CheckedItem, draft: Draft) -> Artifact:
    head = draft.head(item["family"], item["artifact_id"])
    head = head and with_encoded_metadata(head)
    revised = {
        "content": item["content"],
        "context": patched(head.context if head else {"time": draft.now}, item.get("context")),
        "layers": patched(head.layers if head else {}, item.get("layers")),
        "metadata": item.get("metadata", head.metadata if head else {}),
    }
    facts: dict[str, Any] = {"id": item["memory_id"]} if "memory_id" in item else {}
    facts |= {"has_time": True} if "time" in item.get("context", ()) else {}
    tags = item.get("tags", head.tags if head else [])
    is_same = head and all(same_json(value, getattr(head, name)) for name, value in revised.items())
    if head and is_same and not (head.family == ATOMIC.name and would_change(head, facts)):
        return head if tags == head.tags else draft.amend(head, tags=tags)
    if head and head.state == RETIRED:
        reason = f"the {head.family} {head.artifact_id!r} is retired, and takes no new revision"
        raise invalid_transition(f"artifacts.{index}", reason)
    return draft.add_revision(item["family"], item["artifact_id"], **revised, tags=tags, memory_facts=facts)


def with_encoded_metadata(head: Artifact) -> Artifact:
    """Decoded, it may be many thousands of objects."""
    encoded: Any = head.metadata and orjson.Fragment(bytes(memoryview(orjson.dumps(head.metadata))))
    return dataclasses.replace(head, metadata=encoded) if encoded else head


def patched(values: dict[str, Any], patch: dict[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (values | patch).items() if value is not None} if patch else values


def same_json(first: Any, second: Any) -> bool:
    """Python's == would take `true` for 1."""
    first, second = orjson.dumps(first), orjson.dumps(second)
    return bool(first == second) or (len(first) == len(second) and _sorted(first) == _sorted(second))


def _sorted(encoded: bytes) -> bytes:
    return orjson.dumps(orjson.loads(encoded), option=orjson.OPT_SORT_KEYS)
