"""The edit behind a batch: artifacts under the caller's own ids, safe to repeat."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import orjson

from cluster.writes.draft import Draft
from cluster.writes.lifecycle import invalid_transition
from schemas.api.artifacts import CheckedItem
from schemas.api.scopes import ScopeDescription
from schemas.errors import invalid
from schemas.storage.records import RETIRED, Artifact


def put_batch(items: Sequence[CheckedItem], draft: Draft) -> list[Artifact]:
    first_indexes: dict[tuple[str, str], int] = {}
    for index, item in enumerate(items):
        if (first := first_indexes.setdefault((item["family"], item["artifact_id"]), index)) != index:
            raise invalid(["artifacts", index, "artifact_id"], f"repeats the id of artifact {first}")
    if draft.record is None:
        title = draft.scope_id if draft.scope_id.strip() else "Untitled"
        draft.create_scope(ScopeDescription(title=title, summary="Created by its first batch."))
    for family in {family for family, _ in first_indexes}:
        draft.prefetch(family, (item["artifact_id"] for item in items if item["family"] == family))
    return [_put(index, item, draft) for index, item in enumerate(items)]


def _put(index: int, item: CheckedItem, draft: Draft) -> Artifact:
    head = draft.head(item["family"], item["artifact_id"])
    if head and head.metadata:  # decoded, it may be many thousands of objects
        encoded: Any = orjson.Fragment(orjson.dumps(head.metadata))
        head = dataclasses.replace(head, metadata=encoded)
    revised = {
        "content": item["content"],
        "context": _patched(head.context if head else {"time": draft.now}, item.get("context")),
        "layers": _patched(head.layers if head else {}, item.get("layers")),
        "metadata": item.get("metadata", head.metadata if head else {}),
    }
    tags = item.get("tags", head.tags if head else [])

    if head is None or not all(_same_json(value, getattr(head, name)) for name, value in revised.items()):
        if head and head.state == RETIRED:
            reason = f"the {head.family} {head.artifact_id!r} is retired, and takes no new revision"
            raise invalid_transition(f"artifacts.{index}", reason)
        return draft.add_revision(item["family"], item["artifact_id"], **revised, tags=tags)
    return head if tags == head.tags else draft.put(dataclasses.replace(head, tags=tags))


def _patched(values: dict[str, Any], patch: dict[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (values | patch).items() if value is not None} if patch else values


def _same_json(first: Any, second: Any) -> bool:
    """Python's == would take `true` for 1."""
    first, second = orjson.dumps(first), orjson.dumps(second)
    return bool(first == second) or (len(first) == len(second) and _sorted(first) == _sorted(second))


def _sorted(encoded: bytes) -> bytes:
    return orjson.dumps(orjson.loads(encoded), option=orjson.OPT_SORT_KEYS)
