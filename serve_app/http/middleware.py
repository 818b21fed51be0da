"""A request's first step: it gets an id and a caller, and any failure becomes the error envelope."""

import asyncio
import functools
import logging
import random
import time
from collections.abc import Awaitable
from itertools import chain
from urllib.parse import unquote_to_bytes

from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from schemas.errors import ScopefuseError, invalid
from serve_app.http.access import ANYBODY, NOBODY, Caller, authenticate
from serve_app.http.admission import Throttled
from serve_app.http.exposure import refuse_web_pages
from serve_app.http.heads import MAX_HEAD_BYTES, MAX_HEAD_FIELDS, REQUEST_ID_HEADER
from serve_app.http.metering import metered
from serve_app.http.responses import MCP_PATTERN, error_response
from serve_app.http.state import CONTEXT_KEY, RequestContext, ServerState
from serve_app.telemetry.logs import REQUEST_ID

logger = logging.getLogger("scopefuse")

# They hold no data, and neither a load balancer's probe nor a browser's address bar can send a token.
PUBLIC_PATHS = frozenset(["/", "/health/live", "/health/ready", "/openapi.json", "/docs", "/console"])
PUBLIC_FOLDERS = ("/docs/", "/console/")
# An overloaded server is alive, and is when its metrics matter most.
ALWAYS_ANSWERED = frozenset(["/health/live", "/health/ready", "/metrics"])
LONGEST_REFUSAL_SECONDS = 5.0
DELAYED_REFUSALS_PER_REQUEST = 4  # of `limits.requests`; more would fill Serve's `max_ongoing_requests`


class RequestMiddleware:
    def __init__(self, app: ASGIApp, server: ServerState) -> None:
        self._app = app
        self._server = server
        self._settings = server.engine.settings
        self._refusals_to_delay = DELAYED_REFUSALS_PER_REQUEST * self._settings.limits.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        context = scope[CONTEXT_KEY] = RequestContext(self._server, self, dict(scope["headers"]))
        handling = self._handle(context, scope, receive, send)
        if self._server.admission.contention:
            await metered(handling, functools.partial(self._charge, context))
        else:
            await handling

    def _charge(self, context: RequestContext, seconds: float) -> None:
        if context.tenant is not None:
            self._server.admission.charge(context.tenant, context.writes, seconds)

    async def _handle(self, context: RequestContext, scope: Scope, receive: Receive, send: Send) -> None:
        request_id, started = f"{random.getrandbits(128):032x}", time.perf_counter()
        REQUEST_ID.set(request_id)

        def send_with_id(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                self._count(context.operation, message, time.perf_counter() - started)
                message["headers"] = [*message["headers"], (REQUEST_ID_HEADER.encode(), request_id.encode())]
            return send(message)

        try:
            if scope["path"] not in ALWAYS_ANSWERED:
                self._server.admission.require_room()
            _check_head(scope)
            context.caller = await self._identify(context, scope["path"])
            _check_path(scope["raw_path"])
            await self._app(scope, receive, send_with_id)
            return
        except ClientDisconnect:
            return
        except Exception as error:
            response = _log_and_render(error, request_id, _is_mcp_client(context, scope["path"]))
            backlog = error.backlog if isinstance(error, Throttled) and error.code == "rate_limited" else 0
        # Out here, since the error's traceback holds the request's body, or its answer.
        await self._delay_refusal(backlog)
        await response(scope, receive, send_with_id)

    async def _identify(self, context: RequestContext, path: str) -> Caller:
        if not self._settings.auth:
            origin = context.header(b"origin") if b"origin" in context.headers else None
            refuse_web_pages(self._settings, context.header(b"host"), origin)
            return ANYBODY
        # Host and Origin need no check here: a browser never adds a bearer token by itself.
        if path in PUBLIC_PATHS or path.startswith(PUBLIC_FOLDERS):
            return NOBODY
        return await authenticate(self._server.engine.keyring, context.header(b"authorization"))

    async def _delay_refusal(self, backlog: float) -> None:
        """A client that ignores Retry-After would otherwise keep the event loop busy with refusals."""
        if backlog and self._refusals_to_delay:
            self._refusals_to_delay -= 1
            try:
                await asyncio.sleep(min(backlog, LONGEST_REFUSAL_SECONDS) * random.uniform(0.5, 1))
            finally:
                self._refusals_to_delay += 1

    def _count(self, operation: str, start: Message, seconds: float) -> None:
        self._server.counts.add(operation, start["status"], seconds)
        for name, value in start["headers"]:
            if name == b"x-scopefuse-degraded":
                self._server.counts.degraded.update(value.decode().split(", "))


def _log_and_render(error: Exception, request_id: str, as_json_rpc: bool) -> Response:
    if not isinstance(error, ScopefuseError):
        error = ScopefuseError("internal_error", f"unexpected failure; see request {request_id} in the log")
    if error.status == 500 or error.code == "store_unavailable":
        logger.exception("request %s failed", request_id)
    return error_response(error, as_json_rpc=as_json_rpc)


def _is_mcp_client(context: RequestContext, path: str) -> bool:
    return "text/event-stream" in context.header(b"accept") and bool(MCP_PATTERN.match(path))


def _check_head(scope: Scope) -> None:
    headers, query = scope["headers"], scope["query_string"]
    sizes = map(len, chain((scope["raw_path"], query), chain.from_iterable(headers)))
    if len(headers) + query.count(b"&") > MAX_HEAD_FIELDS or sum(sizes) > MAX_HEAD_BYTES:
        message = f"the URL and headers may take {MAX_HEAD_BYTES} bytes, and hold {MAX_HEAD_FIELDS} fields"
        raise ScopefuseError("request_too_large", message)


def _check_path(raw_path: bytes) -> None:
    # Decoding would turn the first into a separator, and make two ids of the second kind one.
    if b"%" in raw_path:
        if b"%2f" in raw_path.lower():
            raise invalid(["path"], "an id must not hold '/'")
        try:
            unquote_to_bytes(raw_path).decode()
        except UnicodeDecodeError:
            raise invalid(["path"], "must be percent-encoded UTF-8") from None
