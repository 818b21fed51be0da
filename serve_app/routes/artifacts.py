"""Writing and reading artifacts."""

from typing import Annotated

from fastapi import APIRouter, Header, Response

from schemas.artifacts import BatchRequest, BatchResponse, FamilyName, Revision
from schemas.errors import artifact_not_found
from schemas.fields import ScopeId
from serve_app.bodies import json_response
from serve_app.routing import ARTIFACT, SCOPE, Route, TheEngine, needs
from serve_app.views import revision_view

router = APIRouter(route_class=Route, tags=["artifacts"])


@router.post(SCOPE + "/batch", response_model=BatchResponse, openapi_extra=needs("write"))
async def put_batch(scope_id: ScopeId, request: BatchRequest, engine: TheEngine) -> Response:
    """Write artifacts under your own ids, all or none. Creates the scope if it is new, and is safe to repeat."""
    return json_response(
        {"artifacts": [artifact.ref() for artifact in await engine.batch(scope_id, request)]}
    )


@router.get(
    ARTIFACT,
    response_model=Revision,
    responses={304: {"description": "The ETag still matches."}},
    openapi_extra=needs("read"),
)
async def get_artifact(
    scope_id: str,
    family: FamilyName,
    artifact_id: str,
    engine: TheEngine,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    head = (await engine.catalogs.existing(scope_id)).head(family, artifact_id)
    if head is None:
        raise artifact_not_found(family, artifact_id)
    headers = {"ETag": head.etag}
    if head.etag in (tag.strip().removeprefix("W/") for tag in if_none_match.split(",")):
        return Response(status_code=304, headers=headers)
    return json_response(revision_view(scope_id, head), headers=headers)
