"""Unified search."""

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError

from cluster.engine import Engine
from cluster.results import unified_response
from schemas.errors import invalid_from
from schemas.families import searchable_family
from schemas.search import FAMILY_FIELDS, SearchRequest, SearchResponse
from serve_app.bodies import json_response
from serve_app.routing import SCOPE, Handler, Route, TheEngine


class SearchRoute(Route):
    """Calls the endpoint itself: FastAPI's way of filling in arguments costs as much as the search."""

    def answerer(self) -> Handler:
        async def answer(request: Request) -> Response:
            engine = request.app.state.engine
            scope_id, family = request.path_params["scope_id"], request.path_params["family"]
            return await search(
                scope_id, family, await _validate(engine, scope_id, family, await request.json()), engine
            )

        return answer


async def _validate(engine: Engine, scope_id: str, family: str, body: object) -> SearchRequest:
    try:
        return SearchRequest.model_validate(body)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
        common = [problem for problem in problems if not FAMILY_FIELDS.intersection(problem["loc"][:1])]
        if not common:
            searchable_family(family)
            await engine.catalogs.existing(scope_id)
        raise invalid_from(common or problems) from None


router = APIRouter(route_class=SearchRoute, tags=["search"])


@router.post(SCOPE + "/artifacts/{family}/search", response_model=SearchResponse)
async def search(scope_id: str, family: str, request: SearchRequest, engine: TheEngine) -> Response:
    """The best heads of one family in one scope."""
    facts = searchable_family(family)
    answer = await engine.searcher.search(scope_id, facts, request)
    headers = {"X-Scopefuse-Degraded": ", ".join(answer.went_without)} if answer.went_without else None
    return json_response(unified_response(facts, answer, request.include_scores), headers=headers)
