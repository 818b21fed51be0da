"""One ranking for a query, over more scopes and to a greater depth than one search has.

The order does not depend on how many items are wanted, so that pages neither overlap nor leave one out.
"""

from collections.abc import Collection
from itertools import accumulate

from scopefuse.client.exchange import Operation
from scopefuse.client.memories import Where
from scopefuse.client.operations import reading
from scopefuse.integrations.langgraph.filters import Filter
from scopefuse.integrations.langgraph.items import IS_INDEXED, Stored
from scopefuse.integrations.langgraph.walking import Holding

SCOPES_PER_SEARCH = 16
FIRST_HITS, FURTHER_HITS = 20, 100  # the server takes a search for more than 20 as a heavy one
MOST_RANKED = 9000  # a `where` may have 10,000 values
LONGEST_QUERY = 8192


def best_items(holdings: list[Holding], filter_: Filter, query: str, wanted: int) -> Operation[list[Stored]]:
    has_final = len(holdings) > SCOPES_PER_SEARCH
    depth = max(wanted, SCOPES_PER_SEARCH) if has_final else wanted
    best: list[Stored] = []
    for start in range(0, len(holdings), SCOPES_PER_SEARCH):
        best += yield from _best_in(holdings[start : start + SCOPES_PER_SEARCH], filter_, query, depth)
        best = sorted(best, key=lambda stored: -(stored.score or 0))[:depth]
    if has_final and (finalists := best[:SCOPES_PER_SEARCH]):
        # Each search scores by the statistics of its own scopes, so the best of all meet in one more.
        namespaces = {stored.namespace for stored in finalists}
        ids = {"id": {"$in": [stored.memory.id for stored in finalists]}}
        final = yield from _hits([h for h in holdings if h.namespace in namespaces], ids, query, FIRST_HITS)
        best = final + _without(best, {stored.memory.id for stored in final})
    return _descending(best)[:wanted]


def _best_in(holdings: list[Holding], filter_: Filter, query: str, wanted: int) -> Operation[list[Stored]]:
    passing: list[Stored] = []
    seen: list[str] = []
    while len(passing) < wanted and len(seen) < MOST_RANKED:
        where = {**filter_.where, **IS_INDEXED, "id": {"$nin": seen}}
        hits = yield from _hits(holdings, where, query, limit := FURTHER_HITS if seen else FIRST_HITS)
        passing += (stored for stored in hits if filter_.passes(stored.memory))
        seen += (stored.memory.id for stored in hits)
        if len(hits) < limit:
            break
    return _descending(passing)


def _hits(holdings: list[Holding], where: Where, query: str, limit: int) -> Operation[list[Stored]]:
    """With `fill`, since LangGraph's stores give the nearest items, relevant or not."""
    namespaces = {holding.scope: holding.namespace for holding in holdings}
    first, *others = namespaces
    subject = query.strip()[:LONGEST_QUERY]
    hits = yield from reading.search(first, subject, also=others, where=where, limit=limit, fill=True)
    return [Stored(namespaces[hit.scope], hit, hit.score) for hit in hits]


def _without(items: list[Stored], ids: Collection[str]) -> list[Stored]:
    return [stored for stored in items if stored.memory.id not in ids]


def _descending(items: list[Stored]) -> list[Stored]:
    """Where they come from several searches, a later one may have scored higher."""
    ceilings = accumulate((stored.score or 0 for stored in items), min)
    return [stored._replace(score=score) for stored, score in zip(items, ceilings, strict=True)]
