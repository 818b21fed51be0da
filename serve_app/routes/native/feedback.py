"""Labels for logged searches."""

from fastapi import APIRouter, Response

from schemas.errors import ScopefuseError
from schemas.storage.query_log import Feedback
from serve_app.routes.dependencies import SCOPE, Route, TheEngine, needs

router = APIRouter(route_class=Route, tags=["search"])


@router.post(SCOPE + "/feedback", status_code=204, openapi_extra=needs("read"))
async def add_feedback(scope_id: str, request: Feedback, engine: TheEngine) -> Response:
    """Say which artifacts were useful to a logged search, for `scopefuse replay` and `scopefuse tune`.

    It needs the setting `query_log`, and the `search_id` that one of your searches answered with.
    """
    await engine.catalogs.existing(scope_id)
    if engine.query_log is None:
        raise ScopefuseError("search_not_found", "no search is logged, since the setting query_log is off")
    await engine.query_log.add_feedback(scope_id, request)
    return Response(status_code=204)
