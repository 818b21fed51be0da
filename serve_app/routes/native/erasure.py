"""Erasing artifacts and scopes."""

from fastapi import APIRouter, Response

from schemas.api.artifacts import WrittenFamily
from serve_app.routes.dependencies import ARTIFACT, SCOPE, Route, TheEngine, needs

router = APIRouter(route_class=Route)


@router.delete(ARTIFACT, status_code=204, tags=["artifacts"], openapi_extra=needs("write"))
async def erase_artifact(
    scope_id: str, family: WrittenFamily, artifact_id: str, engine: TheEngine
) -> Response:
    """With its history. It is invisible at once, and its bytes go within ten minutes."""
    await engine.erase_artifact(scope_id, family, artifact_id)
    return Response(status_code=204)


@router.delete(SCOPE, status_code=204, tags=["scopes"], openapi_extra=needs("admin"))
async def erase_scope(scope_id: str, engine: TheEngine) -> Response:
    """With all it holds, and its place in keys. It is invisible at once, and its bytes go within ten minutes."""
    await engine.erase_scope(scope_id)
    return Response(status_code=204)
