"""Reading JSON requests and writing JSON responses."""

import json
from collections.abc import Mapping
from typing import Any

import orjson
from fastapi import Request, Response

from schemas.errors import ScopefuseError, invalid
from schemas.fields import MAX_BODY_BYTES, MAX_METADATA_DEPTH
from serve_app.admission import Refusal

RETRY_AFTER_SECONDS = 1


class JsonRequest(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            _check_size(int(self.headers.get("content-length", 0)))
            received = bytearray()
            async for chunk in self.stream():
                received += chunk
                _check_size(len(received))
            self._body = bytes(received)
        return self._body

    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            body = await self.body()
            # A web page can send other types to any address without the browser asking first.
            if self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise invalid([], "the Content-Type must be application/json")
            try:
                # Not orjson: this parser lets NaN and lone surrogates through, to be refused by name.
                self._json = json.loads(body)
            except ValueError as error:
                raise invalid([], f"the body is not JSON: {error}") from None
            except RecursionError:
                raise invalid(
                    [], f"the body is nested too deeply; metadata may go {MAX_METADATA_DEPTH} deep"
                ) from None
        return self._json


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise ScopefuseError("request_too_large", f"the body is over the limit of {MAX_BODY_BYTES} bytes")


def json_response(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(body), status, headers, "application/json")


def error_response(error: ScopefuseError, headers: Mapping[str, str] | None = None) -> Response:
    headers = dict(headers or {})
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if error.status in (429, 503):
        headers["Retry-After"] = str(error.retry_after if isinstance(error, Refusal) else RETRY_AFTER_SECONDS)
    # Escaped to ASCII, since a message may quote a lone surrogate.
    return Response(json.dumps(error.envelope()), error.status, headers, "application/json")
