"""Putting and deleting items, and keeping alive those that were read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from langgraph.store.base import PutOp

from scopefuse.client.errors import AccessError, InvalidRequestError
from scopefuse.client.exchange import Operation
from scopefuse.client.memories import NewMemory, Where
from scopefuse.client.operations import adding, changing
from scopefuse.integrations.langgraph.items import TTL, Stored, memory_for
from scopefuse.integrations.langgraph.naming import id_of, scope_of

IDS_AT_ONCE = 500  # so that items of the largest size stay within what one update may change


def write(store: str, puts: Iterable[PutOp], default_paths: Sequence[str]) -> Operation[None]:
    """Of several puts of one key, the last counts."""
    added: defaultdict[str, dict[str, NewMemory]] = defaultdict(dict)
    deleted: defaultdict[str, list[str]] = defaultdict(list)
    for put in {(tuple(put.namespace), put.key): put for put in puts}.values():
        scope = scope_of(store, put.namespace)
        if put.value is None:
            deleted[scope].append(id_of(put.namespace, put.key))
        else:
            added[scope][put.key] = memory_for(put, default_paths)
    for scope, memories in added.items():
        yield from _add(scope, memories)
    for scope, ids in deleted.items():
        for where in _selecting(ids):
            yield from changing.delete_where(scope, where)


def refresh(store: str, read: Iterable[Stored]) -> Operation[None]:
    """Starts their TTLs again. A key that may only read leaves them as they are."""
    groups = defaultdict(list)
    for stored in read:
        if stored.ttl:
            groups[scope_of(store, stored.namespace), stored.ttl].append(stored.memory)
    with suppress(AccessError):
        for (scope, minutes), alike in groups.items():
            # What has been put or refreshed since the read is fresh, so concurrent reads write only once.
            unchanged = {TTL: minutes, "updated": {"$lte": max(memory.updated for memory in alike)}}
            for where in _selecting([memory.id for memory in alike]):
                yield from changing.update(scope, where={**where, **unchanged}, ttl=minutes * 60)


def _add(scope: str, memories: dict[str, NewMemory]) -> Operation[None]:
    try:
        yield from adding.add_many(scope, memories.values(), if_exists="replace")
    except InvalidRequestError as error:
        match (error.parameter or "").split("."):
            case ["memories", number, *_]:
                error.args = (f"the item {list(memories)[int(number)]!r} cannot be stored: {error}",)
        raise


def _selecting(ids: list[str]) -> Iterator[Where]:
    for start in range(0, len(ids), IDS_AT_ONCE):
        yield {"id": {"$in": ids[start : start + IDS_AT_ONCE]}}
