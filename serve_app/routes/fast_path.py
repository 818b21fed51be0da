"""Calling the two search routes ahead of FastAPI, whose layers take longer than a search."""

import functools

from fastapi import Response
from pydantic import BaseModel, ValidationError
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from schemas.api.memories import SearchMemories
from schemas.api.search import FAMILY_FIELDS, SearchRequest
from schemas.errors import invalid_from
from schemas.families import searchable_family
from schemas.fields import MAX_DOCUMENT_BYTES, MAX_QUERY_BYTES, ScopeId, refusing_invalid
from serve_app.http.dispatch import RoutePolicy, dispatch
from serve_app.http.state import ServerState, context_of
from serve_app.routes.native import memories
from serve_app.routes.powercontext import search

MEMORY_PATH, UNIFIED_PATH = (compile_path(path)[0] for path in (memories.SEARCH, search.PATH))
MEMORY_POLICY = RoutePolicy(
    memories.search_memories.__name__, "read", False, SearchMemories, MAX_DOCUMENT_BYTES
)
UNIFIED_POLICY = RoutePolicy(search.search_artifacts.__name__, "read", False, SearchRequest, MAX_QUERY_BYTES)


class _Path(BaseModel):
    scope_id: ScopeId


class SearchFastPath:
    def __init__(self, app: ASGIApp, server: ServerState) -> None:
        self._app = app
        self._server = server

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"] if scope.get("method") == "POST" else ""
        if match := MEMORY_PATH.match(path):
            policy, answer = MEMORY_POLICY, functools.partial(self._search_memories, scope, match[1])
        elif match := UNIFIED_PATH.match(path):
            policy, answer = UNIFIED_POLICY, functools.partial(self._search_artifacts, *match.groups())
        else:
            await self._app(scope, receive, send)
            return
        response = await dispatch(scope, receive, policy, match[1], answer)
        await response(scope, receive, send)

    async def _search_memories(self, scope: Scope, scope_id: str, body: object) -> Response:
        with refusing_invalid():
            _Path(scope_id=scope_id)
            request = SearchMemories.model_validate(body)
        return await memories.search_memories(
            scope_id, request, self._server.engine, context_of(scope).caller
        )

    async def _search_artifacts(self, scope_id: str, family: str, body: object) -> Response:
        try:
            request = SearchRequest.model_validate(body)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)
            common = [problem for problem in problems if not FAMILY_FIELDS.intersection(problem["loc"][:1])]
            if not common:
                searchable_family(family)
                await self._server.engine.catalogs.existing(scope_id)
            raise invalid_from(common or problems) from None
        return await search.search_artifacts(scope_id, family, request, self._server.engine)
