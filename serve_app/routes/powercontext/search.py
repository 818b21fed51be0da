"""Unified search."""

from typing import Annotated

from fastapi import APIRouter, Path, Response

from cluster.concurrency.threads import COMPUTING
from cluster.search.response import search_headers, unified_response
from schemas.api.search import SearchRequest, SearchResponse
from schemas.families import FAMILIES, searchable_family
from serve_app.http.openapi import SEARCH_HEADERS, sends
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
