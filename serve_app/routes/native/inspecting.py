"""A closer look at one memory, or at a scope as a whole."""

from collections.abc import Iterator

from fastapi import APIRouter, Response

from cluster.catalog.browsing import Neighbours, neighbours_of, size_of
from cluster.catalog.catalog import Catalog
from cluster.catalog.history import revisions_up_to
from cluster.concurrency.threads import COMPUTING
from cluster.engine import Engine
from cluster.search.memory_response import memory_view
from cluster.tables.analyzers import analyzer_names
from schemas.api.memories import (
    DEFAULT_PAGE,
    MAX_NEIGHBOURS,
    ListHistory,
    ListNeighbours,
    MemoryRevision,
    Neighbourhood,
)
from schemas.api.pages import Page, PageRequest
from schemas.api.scopes import ScopeSummary
from schemas.api.search import MemorySearchRequest
from schemas.families import ATOMIC, FAMILIES
from schemas.fields import ScopeId, artifact_id_of
from schemas.json import Json
from schemas.storage.records import Artifact
from serve_app.http.paging import page_response
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import SCOPE, Route, TheCaller, TheEngine, needs
from serve_app.routes.native.memories import MEMORIES

router = APIRouter(route_class=Route, tags=["memories"])


@router.post(MEMORIES + "/history", response_model=Page[MemoryRevision], openapi_extra=needs("read"))
async def list_memory_history(
    scope_id: ScopeId, request: ListHistory, engine: TheEngine, caller: TheCaller
) -> Response:
    """A memory's revisions, the newest first. An unknown id has none."""
    if (found := await _find(engine, scope_id, request.id)) is None:
        return json_response({"items": [], "next_cursor": None})
    catalog, head = found
    page = PageRequest.model_construct(limit=request.limit or DEFAULT_PAGE, cursor=request.cursor)

    def entries(after: str) -> Iterator[tuple[str, Json]]:
        newest = int(after) - 1 if after.isdecimal() else head.revision
        revisions = revisions_up_to(
            engine.store, scope_id, ATOMIC.name, head.artifact_id, newest, page.limit + 1
        )
        for number, revision in revisions:
            memory = revision.artifact()
            yield str(number), memory_view(memory) | {"state": memory.state, "layers": memory.layers}

    return await page_response(page, caller, scope_id, [catalog.incarnation, head.artifact_id], entries)


@router.post(MEMORIES + "/neighbours", response_model=Neighbourhood, openapi_extra=needs("read"))
async def list_memory_neighbours(scope_id: ScopeId, request: ListNeighbours, engine: TheEngine) -> Response:
    """The memories next to one in its thread. One that is unknown, forgotten or in no thread has none."""
    if (found := await _find(engine, scope_id, request.id)) is None or not found[1].context.get("thread"):
        return json_response({"before": [], "after": []})
    catalog, memory = found

    def answer() -> Response:
        threads = {memory.context["thread"]: [memory.artifact_id]}
        by_id, heads = neighbours_of(catalog, threads, None, request.around or MAX_NEIGHBOURS)
        engine.catalogs.keep(catalog)
        before, after = (
            [memory_view(heads[id_].artifact()) for id_ in side if id_ in heads]
            for side in by_id.get(memory.artifact_id, Neighbours([], []))
        )
        return json_response({"before": before[::-1], "after": after})

    return await COMPUTING.run(scope_id, answer)


@router.get(SCOPE + "/summary", response_model=ScopeSummary, openapi_extra=needs("read"))
async def get_scope_summary(scope_id: ScopeId, engine: TheEngine) -> Response:
    """How much the scope holds, and what it is searched with."""
    catalog = await engine.catalogs.existing(scope_id)
    _, record = catalog.pin()

    def answer() -> Response:
        size = size_of(catalog)
        engine.catalogs.keep(catalog)
        analyzer = analyzer_names(engine.store).get(record.analyzer, record.analyzer)
        profile = record.profile if record.profile in engine.settings.profiles else engine.settings.profile
        return json_response(
            {
                "title": record.description["title"],
                "created": record.created_at,
                **size._asdict(),
                "artifacts": {name: len(catalog.heads.ids(name)) for name in FAMILIES if name != ATOMIC.name},
                "model": record.model and {"name": record.model_name or record.model, "width": record.width},
                "analyzer": {"name": analyzer, "version": record.analyzer},
                "profile": profile or MemorySearchRequest.last_resort_profile,
                "ttl": record.ttl,
            }
        )

    return await COMPUTING.run(scope_id, answer)


async def _find(engine: Engine, scope_id: str, memory_id: str) -> tuple[Catalog, Artifact] | None:
    if (catalog := await engine.catalogs.if_existing(scope_id)) is None:
        return None
    heads = await catalog.fetch(ATOMIC.name, [artifact_id_of(memory_id)])
    return next(((catalog, head.artifact()) for head in heads.values()), None)
