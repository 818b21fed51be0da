"""Writing JSON responses."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import orjson
from fastapi import Response
from starlette.routing import compile_path

from schemas.errors import ScopefuseError
from serve_app.http.admission import Throttled

RETRY_AFTER_SECONDS = 1
MCP_PATH = "/v1/scopes/{scope_id}/mcp"
MCP_PATTERN = compile_path(MCP_PATH)[0]
JSON_RPC_SERVER_ERROR = -32000


def json_response(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(body), status, headers, "application/json")


def list_response(
    name: str, items: Iterable[Any], rest: Mapping[str, Any] = {}, headers: Mapping[str, str] | None = None
) -> Response:
    """An object with a list that may be large. Encoded item by item, so that other threads run in between."""
    opening, _, closing = orjson.dumps({name: [], **rest}).partition(b"[]")
    body = b"".join([opening, b"[", b",".join([orjson.dumps(item) for item in items]), b"]", closing])
    return Response(body, 200, headers, "application/json")


def error_response(
    error: ScopefuseError, headers: Mapping[str, str] | None = None, as_json_rpc: bool = False
) -> Response:
    """MCP clients show the cause of a refusal only if it comes `as_json_rpc`."""
    headers = dict(headers or {})
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if error.status == 408:
        headers["Connection"] = "close"
    if error.status in (429, 503):
        asked = (error.details or {}).get("retry_after")
        seconds = math.ceil(error.backlog) if isinstance(error, Throttled) else asked
        headers["Retry-After"] = str(seconds or RETRY_AFTER_SECONDS)
    body = error.envelope()
    if as_json_rpc:
        refusal = {"code": JSON_RPC_SERVER_ERROR, "message": error.message, "data": body["error"]}
        body = {"jsonrpc": "2.0", "id": None, "error": refusal}
    # Escaped to ASCII, since a message may quote a lone surrogate.
    return Response(json.dumps(body), error.status, headers, "application/json")
