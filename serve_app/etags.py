"""The headers that make a request conditional."""

from typing import Annotated, Any

from fastapi import Depends, Header, Response

from schemas.errors import ScopefuseError
from serve_app.bodies import json_response
from serve_app.views import View

NOT_MODIFIED: dict[int | str, dict[str, Any]] = {304: {"description": "The ETag still matches."}}


def _listed(header: str) -> list[str]:
    return [tag.strip() for tag in header.split(",")]


async def _if_match(
    if_match: Annotated[
        str, Header(description="The ETag that was read. Without it the answer is 428.")
    ] = "",
) -> list[str]:
    if not if_match:
        raise ScopefuseError("precondition_required", "send the ETag that you read, in If-Match")
    return _listed(if_match)


IfMatch = Annotated[list[str], Depends(_if_match)]
IfNoneMatch = Annotated[str, Header(alias="If-None-Match")]


def unless_known(view: View, etag: str, if_none_match: str) -> Response:
    if etag in (tag.removeprefix("W/") for tag in _listed(if_none_match)):
        return Response(status_code=304, headers={"ETag": etag})
    return json_response(view, headers={"ETag": etag})
