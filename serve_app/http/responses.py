"""Writing JSON responses."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import orjson
from fastapi import Response

from schemas.errors import ScopefuseError
from serve_app.http.admission import Throttled

RETRY_AFTER_SECONDS = 1


def json_response(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(body), status, headers, "application/json")


def list_response(
    name: str, items: Iterable[Any], rest: Mapping[str, Any] = {}, headers: Mapping[str, str] | None = None
) -> Response:
    """An object with a list that may be large. Encoded item by item, so that other threads run in between."""
    opening, _, closing = orjson.dumps({name: [], **rest}).partition(b"[]")
    body = b"".join([opening, b"[", b",".join([orjson.dumps(item) for item in items]), b"]", closing])
    return Response(body, 200, headers, "application/json")


def error_response(error: ScopefuseError, headers: Mapping[str, str] | None = None) -> Response:
    headers = dict(headers or {})
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if error.status == 408:
        headers["Connection"] = "close"
    if error.status in (429, 503):
        asked = (error.details or {}).get("retry_after")
        seconds = math.ceil(error.backlog) if isinstance(error, Throttled) else asked
        headers["Retry-After"] = str(seconds or RETRY_AFTER_SECONDS)
    # Escaped to ASCII, since a message may quote a lone surrogate.
    return Response(json.dumps(error.envelope()), error.status, headers, "application/json")
