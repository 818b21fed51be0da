"""Labels for logged searches."""

from fastapi import APIRouter, Response

from schemas.errors import ScopefuseError
from schemas.storage.query_log import Feedback, UnusedFeedback
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import SCOPE, Route, TheEngine, needs

router = APIRouter(route_class=Route, tags=["search"])


@router.post(
    SCOPE + "/feedback",
    status_code=204,
    responses={200: {"model": UnusedFeedback}},
    openapi_extra=needs("read"),
)
async def add_feedback(scope_id: str, request: Feedback, engine: TheEngine) -> Response:
    """Say which artifacts were useful to a logged search, for `scopefuse replay` and `scopefuse tune`.

    Pass on the search's `search_id`. It is null unless the setting `query_log` sampled that search.
    """
    if request.search_id is None:
        return json_response({"note": "nothing was stored, since the search was not logged"})
    await engine.catalogs.existing(scope_id)
    if engine.query_log is None:
        raise ScopefuseError("search_not_found", "no search is logged, since the setting query_log is off")
    await engine.query_log.add_feedback(scope_id, request.search_id, request.labels)
    return Response(status_code=204)
