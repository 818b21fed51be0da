"""What every request passes through: it gets an id and a caller, and fails only with the error envelope."""

import asyncio
import functools
import logging
import random
import time
from urllib.parse import unquote_to_bytes

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from schemas.errors import ScopefuseError, invalid
from serve_app.http.access import NOBODY, Caller, authenticate
from serve_app.http.admission import Refusal
from serve_app.http.bodies import error_response
from serve_app.http.exposure import refuse_web_pages
from serve_app.http.front import Front
from serve_app.http.metering import metered
from serve_app.telemetry.logs import REQUEST_ID

logger = logging.getLogger("scopefuse")

# They hold no data, and neither a load balancer's probe nor a browser's address bar can send a token.
PUBLIC_PATHS = frozenset(["/health/live", "/health/ready", "/openapi.json", "/docs", "/console"])
PUBLIC_FOLDERS = ("/docs/", "/console/")
# An overloaded server is alive, and is when its metrics matter most.
ALWAYS_ANSWERED = frozenset(["/health/live", "/health/ready", "/metrics"])
MAX_HEAD_BYTES = 64 * 2**10
MAX_HEAD_FIELDS = 200  # headers, and parameters in the URL
LONGEST_REFUSAL_SECONDS = 5.0
HELD_REFUSALS_PER_REQUEST = 4  # of `limits.requests`; more would take the places that Serve has for others


class Gate:
    def __init__(self, app: ASGIApp, front: Front) -> None:
        self._app = app
        self._settings = front.engine.settings
        self._keyring = front.engine.keyring
        self._admission = front.admission
        self._counts = front.counts
        self._refusals_to_hold = HELD_REFUSALS_PER_REQUEST * self._settings.limits.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif self._admission.contention:
            await metered(self._answer(scope, receive, send), functools.partial(self._charge, scope))
        else:
            await self._answer(scope, receive, send)

    def _charge(self, scope: Scope, seconds: float) -> None:
        if "payer" in scope:
            tenant, writes = scope["payer"]
            self._admission.charge(tenant, writes, seconds)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id, started = f"{random.getrandbits(128):032x}", time.perf_counter()
        REQUEST_ID.set(request_id)

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._count(scope, message, time.perf_counter() - started)
                message["headers"] = [
                    *message["headers"],
                    (b"x-powercontext-request-id", request_id.encode()),
                ]
            await send(message)

        try:
            await self._admit(scope, receive, send_with_id)
            return
        except ClientDisconnect:
            return
        except Exception as error:
            if (
                not isinstance(error, ScopefuseError)
                or error.status == 500
                or error.code == "store_unavailable"
            ):
                logger.exception("request %s failed", request_id)
            if not isinstance(error, ScopefuseError):
                error = ScopefuseError(
                    "internal_error", f"unexpected failure; see request {request_id} in the log"
                )
            response = error_response(error)
            backlog = error.backlog if isinstance(error, Refusal) and error.code == "rate_limited" else 0
        # Out here, since the error's traceback holds the request's body, or its answer.
        await self._hold_back(backlog)
        await response(scope, receive, send_with_id)

    async def _hold_back(self, backlog: float) -> None:
        """A client that ignores Retry-After would otherwise keep the event loop busy with refusals."""
        if backlog and self._refusals_to_hold:
            self._refusals_to_hold -= 1
            try:
                await asyncio.sleep(min(backlog, LONGEST_REFUSAL_SECONDS) * random.uniform(0.5, 1))
            finally:
                self._refusals_to_hold += 1

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in ALWAYS_ANSWERED:
            self._admission.require_room()
        _check_head(scope)
        scope["header_values"] = headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        scope["caller"] = await self._identify(scope, headers)
        _check_path(scope["raw_path"])
        await self._app(scope, receive, send)

    def _count(self, scope: Scope, start: Message, seconds: float) -> None:
        self._counts.add(scope.get("operation", "none"), start["status"], seconds)
        for name, value in start["headers"]:
            if name == b"x-scopefuse-degraded":
                self._counts.degraded.update(value.decode().split(", "))

    async def _identify(self, scope: Scope, headers: dict[bytes, str]) -> Caller:
        if not self._settings.auth:
            refuse_web_pages(self._settings, headers.get(b"host", ""), headers.get(b"origin"))
            return Caller()
        # Host and Origin need no check here: a browser never adds a bearer token by itself.
        if scope["path"] in PUBLIC_PATHS or scope["path"].startswith(PUBLIC_FOLDERS):
            return NOBODY
        return await authenticate(self._keyring, headers.get(b"authorization", ""))


def _check_head(scope: Scope) -> None:
    headers, query = scope["headers"], scope["query_string"]
    if (
        len(headers) + query.count(b"&") > MAX_HEAD_FIELDS
        or len(scope["raw_path"]) + len(query) + sum(len(a) + len(b) for a, b in headers) > MAX_HEAD_BYTES
    ):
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
