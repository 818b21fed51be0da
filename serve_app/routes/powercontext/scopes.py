"""Scopes."""

import functools
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response

from cluster.writes import scopes
from schemas.api.pages import Page
from schemas.api.scopes import CreateScope, Scope, ScopeListing
from schemas.errors import invalid
from schemas.fields import MAX_DOCUMENT_BYTES, tag_key
from schemas.json import Json
from serve_app.http.openapi import refuses
from serve_app.http.paging import page_response
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import SCOPE, Route, TheCaller, TheEngine, needs
from serve_app.routes.powercontext.views import scope_view

SEARCHED_FIELDS = "scope_id", "title"

router = APIRouter(route_class=Route, tags=["scopes"])


@router.post(
    "/v1/scopes",
    status_code=201,
    response_model=Scope,
    responses=refuses("scope_not_found", "scope_idempotency_conflict"),
    openapi_extra=needs("admin", MAX_DOCUMENT_BYTES),
)
async def create_scope(request: CreateScope, engine: TheEngine, caller: TheCaller) -> Response:
    """Create a scope under an id that the server picks. Repeating the request returns the same scope."""
    for other in filter(None, [request.parent_scope_id, *request.context_references]):
        await engine.catalogs.existing(other)
    scope_id = scopes.scope_id_for(request, caller.key_id)
    record = await engine.writer.write(scope_id, functools.partial(scopes.create_scope, request))
    return json_response(scope_view(scope_id, record), 201)


@router.get(SCOPE, response_model=Scope, openapi_extra=needs("read"))
async def get_scope(scope_id: str, engine: TheEngine) -> Response:
    _, record = (await engine.catalogs.existing(scope_id)).pin()
    return json_response(scope_view(scope_id, record))


@router.get("/v1/scopes", response_model=Page[Scope], openapi_extra=needs("key"))
async def list_scopes(
    request: Annotated[ScopeListing, Query()], engine: TheEngine, caller: TheCaller
) -> Response:
    """The scopes that the key opens, by id."""
    if bool(request.query) != bool(request.query_field):
        raise invalid(["query"], "must be given together with query_field")

    def entries(after: str) -> Iterator[tuple[str, Json]]:
        named, prefix = caller.opened_under(request.prefix)
        for scope_id, record in engine.directory.scopes(after or request.after, named=named, prefix=prefix):
            if _is_asked_for(scope := scope_view(scope_id, record), request):
                yield scope_id, scope

    return await page_response(request, caller, None, [], entries)


def _is_asked_for(scope: Json, request: ScopeListing) -> bool:
    references = [
        reference
        for reference in scope["external_references"]
        if request.external_reference_kind in (None, reference["kind"])
    ]
    texts = [(field, scope[field]) for field in ("scope_id", "title", "summary")]
    texts += [("external_reference_value", reference["value"]) for reference in references]
    return (
        not (request.binding_integration or request.binding_kind)
        and (not request.search or any(tag_key(request.search) in tag_key(scope[f]) for f in SEARCHED_FIELDS))
        and request.parent_scope_id in (None, scope["parent_scope_id"])
        and (request.external_reference_kind is None or bool(references))
        and any(request.query in text for field, text in texts if request.query_field in (None, field))
    )
