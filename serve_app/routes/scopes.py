"""Scopes."""

import functools

from fastapi import APIRouter, Response

from cluster.writes import scopes
from schemas.scopes import CreateScope, Scope
from serve_app.bodies import json_response
from serve_app.routing import SCOPE, Route, TheEngine, needs
from serve_app.views import scope_view

router = APIRouter(route_class=Route, tags=["scopes"])


@router.post("/v1/scopes", status_code=201, response_model=Scope, openapi_extra=needs("admin"))
async def create_scope(request: CreateScope, engine: TheEngine) -> Response:
    """Create a scope under an id that the server picks. Repeating the request returns the same scope."""
    for other in filter(None, [request.parent_scope_id, *request.context_references]):
        await engine.catalogs.existing(other)
    scope_id = scopes.scope_id_for(request, None)
    record = await engine.writer.write(scope_id, functools.partial(scopes.create_scope, request), embed=False)
    return json_response(scope_view(scope_id, record), 201)


@router.get(SCOPE, response_model=Scope, openapi_extra=needs("read"))
async def get_scope(scope_id: str, engine: TheEngine) -> Response:
    _, record = (await engine.catalogs.existing(scope_id)).pin()
    return json_response(scope_view(scope_id, record))
