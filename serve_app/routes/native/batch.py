"""Writing many artifacts at once."""

from fastapi import APIRouter, Response

from schemas.api.artifacts import BatchRequest, BatchResponse
from schemas.fields import MAX_BODY_BYTES, ScopeId
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import SCOPE, Route, TheCaller, TheEngine, needs

router = APIRouter(route_class=Route, tags=["artifacts"])


@router.post(SCOPE + "/batch", response_model=BatchResponse, openapi_extra=needs("write", MAX_BODY_BYTES))
async def put_batch(
    scope_id: ScopeId, request: BatchRequest, engine: TheEngine, caller: TheCaller
) -> Response:
    """Write artifacts under your own ids, all or none. Creates the scope if it is new, and is safe to repeat."""
    written = await engine.batch(scope_id, request, caller.key_id)
    return json_response({"artifacts": [artifact.ref() for artifact in written]})
