"""The headers that make a request conditional."""

from typing import Annotated

from fastapi import Header, Response

from schemas.errors import ScopefuseError
from schemas.json import Json
from serve_app.http.openapi import ETAG, sends
from serve_app.http.responses import json_response

CONDITIONAL_READ = sends(ETAG) | {304: {"description": "The ETag still matches.", "headers": ETAG}}

# Optional to FastAPI, which would answer 422 without it.
IfMatch = Annotated[str | None, Header(alias="If-Match", description="The ETag that was read.")]
IfNoneMatch = Annotated[str, Header(alias="If-None-Match", description="An ETag that was read.")]


def _listed(header: str) -> list[str]:
    return [tag.strip() for tag in header.split(",")]


def expected_etags(if_match: str | None) -> list[str]:
    if if_match is None:
        raise ScopefuseError("precondition_required", "send the ETag that you read, in If-Match")
    return _listed(if_match)


def unless_known(view: Json, etag: str, if_none_match: str) -> Response:
    if etag in (tag.removeprefix("W/") for tag in _listed(if_none_match)):
        return Response(status_code=304, headers={"ETag": etag})
    return json_response(view, headers={"ETag": etag})
