"""Remembering, listing, forgetting and restoring atomic memories."""

import functools
from collections.abc import Iterator

from fastapi import APIRouter, Response

from cluster.catalog import listing
from cluster.writes import artifacts, lifecycle
from cluster.writes.draft import new_id
from schemas.api.atomic_memories import (
    Forget,
    MemoryChange,
    MemoryListing,
    MemoryRecord,
    MemoryState,
    Remember,
    Restoration,
    Restore,
)
from schemas.api.content import AtomicContent
from schemas.api.pages import Page
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC
from schemas.json import Json
from serve_app.http.etags import CONDITIONAL_READ, IfNoneMatch, unless_known
from serve_app.http.openapi import refuses
from serve_app.http.paging import page_response
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import SCOPE, Route, TheCaller, TheEngine, needs
from serve_app.routes.powercontext.views import memory_state_view, memory_view

router = APIRouter(route_class=Route, tags=["atomic memories"])


@router.post("/v1/memory/remember", response_model=MemoryChange, openapi_extra=needs("write"))
async def remember_memory(request: Remember, engine: TheEngine, caller: TheCaller) -> Response:
    """Write a new memory, even if one with the same text exists."""
    if request.expected_revision is not None:
        message = "expected_revision is retired; replace a memory with PUT and If-Match"
        raise ScopefuseError("legacy_memory_operation_unsupported", message, {"field": "expected_revision"})
    content = AtomicContent.model_validate(request.model_dump(include={"kind", "text"})).stored()
    edit = functools.partial(
        artifacts.create, ATOMIC.name, new_id("art"), content, reason=request.reason or None
    )
    memory = await engine.writer.write(request.scope_id, edit, caller.key_id)
    return json_response({"changed": True, "records": [memory_view(memory)]})


@router.get(
    SCOPE + "/artifacts/atomic-memory/{artifact_id}/state",
    response_model=MemoryState,
    responses=CONDITIONAL_READ,
    openapi_extra=needs("read"),
)
async def get_atomic_memory_state(
    scope_id: str, artifact_id: str, engine: TheEngine, if_none_match: IfNoneMatch = ""
) -> Response:
    """Whether the memory is forgotten, and the `state_version` that forgetting needs."""
    head = await engine.catalogs.head(scope_id, ATOMIC.name, artifact_id)
    etag = f'"revision:{head.revision}:state:{head.state_version}"'
    return unless_known(memory_state_view(head), etag, if_none_match)


@router.post("/v1/atomic-memory/list", response_model=Page[MemoryRecord], openapi_extra=needs("read"))
async def list_atomic_memories(request: MemoryListing, engine: TheEngine, caller: TheCaller) -> Response:
    """By id."""
    wanted, states = request.filters(), request.states or ["active"]
    catalog = await engine.catalogs.existing(request.scope_id)

    def entries(after: str) -> Iterator[tuple[str, Json]]:
        for sort_key, head in listing.by_id(catalog, ATOMIC.name, after):
            if head.state in states and wanted.passes(head.content["kind"], head.tags):
                yield sort_key, memory_view(head)

    return await page_response(request, caller, request.scope_id, [catalog.incarnation], entries)


@router.post(
    "/v1/atomic-memory/lifecycle",
    response_model=MemoryChange,
    responses=refuses("revision_conflict", "atomic_memory_changed"),
    openapi_extra=needs("write"),
)
async def change_atomic_memory_lifecycle(request: Forget, engine: TheEngine) -> Response:
    """Take a memory out of search. It can still be read, replaced and restored."""
    edit = functools.partial(lifecycle.forget, request.target)
    memory, changed = await engine.writer.write(request.scope_id, edit)
    return json_response({"changed": changed, "records": [memory_view(memory)]})


@router.post("/v1/atomic-memory/restorations", response_model=Restoration, openapi_extra=needs("write"))
async def restore_atomic_memory(request: Restore, engine: TheEngine, caller: TheCaller) -> Response:
    """Bring a forgotten memory back, or return a memory to an earlier revision's content."""
    target, original = request.target, None
    if target.revision is not None:
        original = await engine.catalogs.revision(
            request.scope_id, ATOMIC.name, target.artifact_id, target.revision
        )
    edit = functools.partial(lifecycle.restore, target.artifact_id, original)
    memory, changed = await engine.writer.write(request.scope_id, edit, caller.key_id)
    return json_response(
        {"changed": changed, "restored": [memory.ref()], "retired": [], "undo_merge_results": []}
    )
