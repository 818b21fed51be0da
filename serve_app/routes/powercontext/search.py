"""Unified search."""

import functools
from typing import Annotated

from fastapi import APIRouter, Path, Response
from pydantic import ValidationError
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from cluster.concurrency.threads import COMPUTING
from cluster.search.response import search_headers, unified_response
from schemas.api.search import FAMILY_FIELDS, SearchRequest, SearchResponse
from schemas.errors import invalid_from
from schemas.families import FAMILIES, searchable_family
from schemas.fields import MAX_QUERY_BYTES
from serve_app.http.dispatch import RoutePolicy, dispatch
from serve_app.http.openapi import SEARCH_HEADERS, sends
from serve_app.http.state import ServerState
from serve_app.routes.dependencies import SCOPE, Route, TheEngine, needs

PATH = SCOPE + "/artifacts/{family}/search"
# Listed but not validated here, since an unknown family is a 404.
AnyFamily = Annotated[str, Path(json_schema_extra={"enum": list(FAMILIES)})]

router = APIRouter(route_class=Route, tags=["search"])


@router.post(
    PATH, response_model=SearchResponse, responses=sends(SEARCH_HEADERS), openapi_extra=needs("read")
)
async def search_artifacts(
    scope_id: str, family: AnyFamily, request: SearchRequest, engine: TheEngine
) -> Response:
    """The best heads of one family in one scope."""
    outcome = await engine.searcher.search(scope_id, searchable_family(family), request)
    is_heavy = request.wants_explanation or outcome.is_large
    body = await COMPUTING.run_if(is_heavy, scope_id, unified_response, outcome)
    return Response(body, 200, search_headers(outcome), "application/json")


class SearchFastPath:
    """Calls `search_artifacts` ahead of FastAPI, whose layers take longer than the search."""

    POLICY = RoutePolicy(search_artifacts.__name__, "read", False, SearchRequest, MAX_QUERY_BYTES)

    def __init__(self, app: ASGIApp, server: ServerState) -> None:
        self._app = app
        self._server = server
        self._pattern = compile_path(PATH)[0]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (match := self._pattern.match(scope["path"])):
            await self._app(scope, receive, send)
            return
        scope_id, family = match.groups()
        answer = functools.partial(self._answer, scope_id, family)
        response = await dispatch(scope, receive, self.POLICY, scope_id, answer)
        await response(scope, receive, send)

    async def _answer(self, scope_id: str, family: str, body: object) -> Response:
        engine = self._server.engine
        try:
            request = SearchRequest.model_validate(body)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)
            common = [problem for problem in problems if not FAMILY_FIELDS.intersection(problem["loc"][:1])]
            if not common:
                searchable_family(family)
                await engine.catalogs.existing(scope_id)
            raise invalid_from(common or problems) from None
        return await search_artifacts(scope_id, family, request, engine)
