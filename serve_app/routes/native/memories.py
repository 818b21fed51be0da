"""The memory routes. To them a scope that does not exist is empty."""

import orjson
from fastapi import APIRouter, Response

from cluster.catalog.browsing import count_of, page_of
from cluster.catalog.catalog import Catalog
from cluster.concurrency.threads import COMPUTING
from cluster.search.memory_response import NO_RESULTS, has_long_uncut_text, memory_response, memory_view
from cluster.search.response import search_headers
from schemas.api.memories import (
    DEFAULT_ORDER,
    DEFAULT_PAGE,
    Added,
    AddMemories,
    Counted,
    CountMemories,
    Counts,
    ListMemories,
    MemoryPage,
    Results,
    SearchMemories,
    Selection,
    UpdateMemories,
)
from schemas.api.where import condition_of
from schemas.fields import MAX_BODY_BYTES, MAX_DOCUMENT_BYTES, ScopeId
from serve_app.http.openapi import SEARCH_HEADERS, refuses, sends
from serve_app.http.paging import cursor_after, position_in
from serve_app.http.responses import json_response, list_response
from serve_app.routes.dependencies import SCOPE, Route, TheCaller, TheEngine, needs

MEMORIES = SCOPE + "/memories"
SEARCH = MEMORIES + "/search"

router = APIRouter(route_class=Route, tags=["memories"])


@router.post(
    MEMORIES,
    response_model=Added,
    responses=refuses("memory_exists"),
    openapi_extra=needs("write", MAX_BODY_BYTES),
)
async def add_memories(
    scope_id: ScopeId, request: AddMemories, engine: TheEngine, caller: TheCaller
) -> Response:
    """Write memories, all or none. Creates the scope if it is new. With ids, it is safe to repeat."""
    ids = await engine.add_memories(scope_id, request.memories, caller.key_id, request.if_exists or "merge")
    return json_response({"ids": ids})


@router.post(
    SEARCH,
    response_model=Results,
    responses=sends(SEARCH_HEADERS),
    openapi_extra=needs("read", MAX_DOCUMENT_BYTES),
)
async def search_memories(
    scope_id: ScopeId, request: SearchMemories, engine: TheEngine, caller: TheCaller
) -> Response:
    """The memories that fit a query best, by their words and their meaning."""
    for other in request.also or ():
        caller.require("read", other)
    outcome = await engine.searcher.search_memories(
        [scope_id, *(request.also or ())], request.for_the_engine()
    )
    if outcome is None:
        return Response(NO_RESULTS, media_type="application/json")
    is_heavy = bool(outcome.is_large or request.around or request.explain or request.why)
    is_heavy = is_heavy or any(map(has_long_uncut_text, outcome.hits))
    body = await COMPUTING.run_if(is_heavy, scope_id, memory_response, outcome, request)
    for scope in outcome.scopes if request.around else ():
        engine.catalogs.keep(scope.catalog)
    return Response(body, 200, search_headers(outcome), "application/json")


@router.post(MEMORIES + "/list", response_model=MemoryPage, openapi_extra=needs("read", MAX_DOCUMENT_BYTES))
async def list_memories(
    scope_id: ScopeId, request: ListMemories, engine: TheEngine, caller: TheCaller
) -> Response:
    """A page of the memories that match, and how many do."""
    order, limit = request.order or DEFAULT_ORDER, request.limit or DEFAULT_PAGE
    state = request.state or ("active" if request.ids is None else None)

    def answer(catalog: Catalog | None) -> Response:
        asked = [
            caller.key_id,
            scope_id,
            request.where or None,
            request.ids,
            order,
            *filter(None, [request.state]),
        ]
        listing = orjson.dumps(asked, option=orjson.OPT_SORT_KEYS)
        after = orjson.loads(position_in(request.cursor, listing)) if request.cursor else None
        if catalog is None:
            return list_response("items", (), {"count": 0, "next_cursor": None})
        offset = 0 if after else request.offset or 0
        page = page_of(catalog, condition_of(request.where), request.ids, state, order, after, limit, offset)
        engine.catalogs.keep(catalog)
        cursor = page.last and cursor_after(orjson.dumps(page.last).decode(), listing)
        items = (orjson.Fragment(head.view(memory_view)) for head in page.heads)
        return list_response("items", items, {"count": page.matches, "next_cursor": cursor})

    return await COMPUTING.run(scope_id, answer, await engine.catalogs.if_existing(scope_id))


@router.post(MEMORIES + "/count", response_model=Counts, openapi_extra=needs("read", MAX_DOCUMENT_BYTES))
async def count_memories(
    scope_id: ScopeId, request: CountMemories, engine: TheEngine, caller: TheCaller
) -> Response:
    """How many memories match, in this scope and in each of `also`."""
    for other in request.also or ():
        caller.require("read", other)

    def count(catalog: Catalog) -> int:
        matches = count_of(catalog, condition_of(request.where))
        engine.catalogs.keep(catalog)
        return matches

    counts = {}
    # In turn, so that it takes no more of the threads than one scope may.
    for id_ in (scope_id, *(request.also or ())):
        catalog = await engine.catalogs.if_existing(id_)
        counts[id_] = await COMPUTING.run(scope_id, count, catalog) if catalog else 0
    return json_response({"counts": counts})


@router.post(
    MEMORIES + "/update",
    response_model=Counted,
    responses=refuses("revision_conflict"),
    openapi_extra=needs("write", MAX_BODY_BYTES),
)
async def update_memories(
    scope_id: ScopeId, request: UpdateMemories, engine: TheEngine, caller: TheCaller
) -> Response:
    """Change fields of the memories that match, all or none. Only a changed text is embedded again."""
    return json_response({"count": await engine.update_memories(scope_id, request, caller.key_id)})


@router.post(MEMORIES + "/delete", response_model=Counted, openapi_extra=needs("write", MAX_DOCUMENT_BYTES))
async def delete_memories(scope_id: ScopeId, request: Selection, engine: TheEngine) -> Response:
    """Erase the memories that match, with their history. They are invisible at once, and gone in ten minutes."""
    return json_response({"count": await engine.delete_memories(scope_id, request)})
