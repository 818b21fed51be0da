"""Searching, reading and counting memories."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Unpack

from scopefuse.client.encoding import encoded, given
from scopefuse.client.errors import invalid_argument, no_such_memory
from scopefuse.client.exchange import Call, Operation, Page, memories_call, path_of
from scopefuse.client.filters import Filters, combined
from scopefuse.client.memories import (
    Hits,
    Memory,
    Order,
    Time,
    Vector,
    Where,
    checked_id,
    hits_from,
    memory_from,
)

PAGE = 500
COUNTED_SCOPES = 100  # in one request


def search(
    scope: str,
    query: str | None = None,
    *,
    limit: int = 10,
    where: Where | None = None,
    mode: Literal["auto", "text", "vector", "hybrid"] | None = None,
    profile: str | None = None,
    min_score: float | None = None,
    fill: bool | None = None,
    also: list[str] | tuple[str, ...] | None = None,
    around: int | None = None,
    max_chars: int | None = None,
    vector: Vector | None = None,
    now: Time | None = None,
    explain: bool | None = None,
    why: str | None = None,
    **filters: Unpack[Filters],
) -> Operation[Hits]:
    """The best memories first. Without a mode it is hybrid while the scope's model answers, and else text.

    `kind`, `tags` (all of them), `thread`, `since` and `until` narrow `where`.
    """
    body = given(query=query, vector=vector, now=now, where=combined(where, filters), also=also)
    body |= given(mode=mode, profile=profile, min_score=min_score, fill=fill, explain=explain, why=why)
    body |= given(limit=limit, around=around, max_chars=max_chars)
    return hits_from((yield memories_call(scope, "search", body)).body)


def feedback(scope: str, search_id: str | None, labels: Mapping[str, int]) -> Operation[bool]:
    """Grade memories by id for a search: 0 is useless, and higher is better.

    Returns False, and sends nothing, if the search has no id because the query log did not take it.
    """
    if search_id is None:
        return False
    body = {"search_id": search_id, "labels": labels}
    yield Call("POST", path_of("scopes", ("scope", scope), "feedback"), body)
    return True


def get(scope: str, id: str) -> Operation[Memory]:
    """The newest revision, also of a forgotten memory."""
    if not (items := (yield memories_call(scope, "list", {"ids": [checked_id(id)]})).body["items"]):
        raise no_such_memory(id)
    return memory_from(items[0])


def list_(
    scope: str,
    where: Where | None = None,
    *,
    ids: Collection[str] | None = None,
    order: Order = "-time",
    limit: int | None = None,
    offset: int = 0,
    **filters: Unpack[Filters],
) -> Operation[Page[Memory]]:
    """Iterate over the memories that match, or `limit` of them past `offset`. Pages are fetched as needed."""
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise invalid_argument("limit", "must be a whole number, 0 or more")
    # A copy, since a cursor holds only for the same filter, which the caller may change meanwhile.
    listing = json.loads(encoded(given(where=combined(where, filters), ids=ids, order=order)))
    return (yield from _page(scope, listing, limit, offset))


def _page(
    scope: str, listing: dict[str, Any], wanted: int | None, offset: int = 0
) -> Operation[Page[Memory]]:
    if wanted == 0:
        return Page([], None)
    bounds = given(limit=min(wanted or PAGE, PAGE), offset=offset or None)
    page = (yield memories_call(scope, "list", listing | bounds)).body
    memories, cursor = list(map(memory_from, page["items"])), page["next_cursor"]
    rest = cursor and _page(scope, listing | {"cursor": cursor}, wanted and wanted - len(memories))
    return Page(memories, rest)


def count(scope: str, where: Where | None = None, **filters: Unpack[Filters]) -> Operation[int]:
    """How many memories match."""
    reply = yield memories_call(scope, "list", given(where=combined(where, filters), limit=1))
    return int(reply.body["count"])


def counts(scopes: Sequence[str], where: Where | None = None) -> Operation[dict[str, int]]:
    """How many memories match in each scope."""
    found: dict[str, int] = {}
    for start in range(0, len(scopes), COUNTED_SCOPES):
        first, *others = scopes[start : start + COUNTED_SCOPES]
        found |= (yield memories_call(first, "count", given(where=where, also=others))).body["counts"]
    return found
