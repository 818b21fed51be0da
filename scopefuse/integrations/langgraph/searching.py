"""Searching the namespaces under a prefix: by a filter alone, or in the order of a query."""

from collections import defaultdict

from langgraph.store.base import SearchOp

from scopefuse.client.exchange import Operation, Page
from scopefuse.client.memories import Memory, Where
from scopefuse.client.operations import reading
from scopefuse.integrations.langgraph.filters import Filter
from scopefuse.integrations.langgraph.items import IS_INDEXED, Stored
from scopefuse.integrations.langgraph.ranking import best_items
from scopefuse.integrations.langgraph.walking import Holding, Walk


def search(store: str, op: SearchOp) -> Operation[list[Stored]]:
    walk, filter_ = Walk(store, tuple(op.namespace_prefix)), Filter(op.filter)
    if op.query and op.query.strip():
        return (yield from _by_query(walk, filter_, op.query, op.offset + op.limit))[op.offset :]
    if filter_.is_empty:
        return (yield from _in_order(walk, filter_, op.limit, op.offset))
    return (yield from _in_order(walk, filter_, op.offset + op.limit))[op.offset :]


def _in_order(walk: Walk, filter_: Filter, wanted: int, offset: int = 0) -> Operation[list[Stored]]:
    """`offset` counts the items that the filter's `where` lets through."""
    found: list[Stored] = []
    while not walk.is_done and len(found) < wanted:
        for holding in (yield from walk.step(filter_.where)):
            if offset < holding.matches and len(found) < wanted:
                found += yield from _oldest(holding, filter_, filter_.where, wanted - len(found), offset)
            offset = max(0, offset - holding.matches)
    return found


def _by_query(walk: Walk, filter_: Filter, query: str, wanted: int) -> Operation[list[Stored]]:
    """As in `InMemoryStore`, the items that are not indexed come last, without a score."""
    holdings: list[Holding] = []
    while not walk.is_done:
        holdings += yield from walk.step(filter_.where)
    found = yield from best_items(holdings, filter_, query, wanted)
    taken = defaultdict(list)
    for stored in found:
        taken[stored.namespace].append(stored.memory.id)
    # The ranking lacks an item that has no word of the query and is in a script that the model does not cover.
    for score, part in ((0.0, IS_INDEXED), (None, {"$not": IS_INDEXED})):
        for holding in holdings:
            if len(found) < wanted and len(ids := taken[holding.namespace]) < holding.matches:
                where = {**filter_.where, **part, "id": {"$nin": ids}}
                rest = yield from _oldest(holding, filter_, where, wanted - len(found))
                found += (stored._replace(score=score) for stored in rest)
    return found


def _oldest(
    holding: Holding, filter_: Filter, where: Where, wanted: int, offset: int = 0
) -> Operation[list[Stored]]:
    """It asks for no more than are wanted, unless some of those fail the filter."""
    for limit in (wanted, None):
        passing, read = list[Memory](), 0
        rest: Operation[Page[Memory]] | None
        rest = reading.list_(holding.scope, where, order="created", limit=limit, offset=offset)
        while rest and len(passing) < wanted:
            memories, rest = yield from rest
            passing += filter(filter_.passes, memories)
            read += len(memories)
        if len(passing) == read or read < wanted:
            break
    return [Stored(holding.namespace, memory) for memory in passing[:wanted]]
