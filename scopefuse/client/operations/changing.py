"""Updating and deleting memories."""

import json
from collections.abc import Collection, Mapping
from typing import Any, Unpack

from scopefuse.client.encoding import as_stored, encoded, given, instant, refuse_unknown, with_ttl_in_seconds
from scopefuse.client.errors import (
    ConflictError,
    NotFoundError,
    UnavailableError,
    invalid_argument,
    no_such_memory,
)
from scopefuse.client.exchange import Operation, memories_call
from scopefuse.client.memories import Changes, Memory, Where, checked_id
from scopefuse.client.operations.reading import get


def update(
    scope: str,
    id: str | None = None,
    *,
    ids: Collection[str] | None = None,
    where: Where | None = None,
    set: Changes | None = None,
    if_revision: int | None = None,
    **fields: Unpack[Changes],
) -> Operation[int]:
    """Change the memory `id`, those of `ids`, or those that match `where`: all or none. Returns how many matched.

    The fields are keywords, or in `set`. None clears a field, or a key of `metadata`.
    """
    if len(given(id=id, ids=ids, where=where)) != 1:
        raise invalid_argument("id", "give exactly one of id, ids and where")
    if not isinstance(set, Mapping | None):
        raise invalid_argument("set", "must be a dictionary, such as {'kind': 'fact'}")
    refuse_unknown(fields, Changes)
    for name in fields.keys() & (set or {}).keys():
        raise invalid_argument(name, "is in `set` too; give it once")
    changes = with_ttl_in_seconds({**(set or {}), **fields})
    ids = ids if id is None else [checked_id(id)]
    call = memories_call(scope, "update", given(ids=ids, where=where, set=changes, if_revision=if_revision))
    try:
        count = int((yield call).body["count"])
    except ConflictError as conflict:
        if not (conflict.is_of_a_repeat and ids and if_revision):
            raise
        if not (yield from _has_landed(scope, next(iter(ids)), changes, if_revision)):
            raise
        return 1
    if id is not None and not count:
        raise no_such_memory(id)
    return count


def _has_landed(scope: str, id: str, changes: dict[str, Any], if_revision: int) -> Operation[bool]:
    """Whether the revision that a repeated update met is that of its own earlier attempt."""
    try:
        memory = yield from get(scope, id)
    except NotFoundError:
        return False
    if memory.revision > if_revision + 1:
        raise UnavailableError(
            f"an answer was lost, and the memory has gone on to revision {memory.revision}; "
            "this update may be among its changes"
        )
    sent = json.loads(encoded(changes))
    return memory.revision > if_revision and all(_holds(memory, *change) for change in sent.items())


def _holds(memory: Memory, name: str, value: Any) -> bool:
    if name == "vector" or (value is None and name in ("text", "kind", "tags", "metadata")):
        return True  # no answer shows the first, and None leaves the others as they are
    match name:
        case "text":
            return memory.text == as_stored(value)
        case "tags":
            return sorted(memory.tags) == sorted(value)
        case "metadata":
            return all(memory.metadata.get(key) == wanted for key, wanted in value.items())
        case "ttl":
            lasts = memory.expires and (memory.expires - memory.updated).total_seconds()
            return lasts is value if None in (lasts, value) else bool(abs(lasts - value) < 0.001)
        case "time" | "expires" if value is not None:
            value = instant(value, name)
    return bool(getattr(memory, name) == value)


def delete(scope: str, id: str) -> Operation[None]:
    """Erase a memory for good, with its history."""
    reply = yield memories_call(scope, "delete", {"ids": [checked_id(id)]})
    if not (reply.body["count"] or reply.is_of_a_repeat):
        raise no_such_memory(id)


def delete_where(scope: str, where: Where) -> Operation[int]:
    """Erase the memories that match, all or none, and return how many. An empty `where` is refused."""
    if where is None:
        raise invalid_argument("where", "must be a filter, such as {'thread': 'chat-7'}")
    return int((yield memories_call(scope, "delete", {"where": where})).body["count"])
