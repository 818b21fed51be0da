"""What every request passes through: it gets an id and a caller, and fails only with the error envelope."""

import logging
import random
from urllib.parse import unquote_to_bytes

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cluster.keys import Keyring
from schemas.errors import ScopefuseError, invalid
from schemas.settings import Settings
from serve_app.access import NOBODY, Caller, authenticate
from serve_app.bodies import error_response
from serve_app.exposure import refuse_web_pages

logger = logging.getLogger("ray.serve")

# They hold no data, and neither a load balancer's probe nor a browser's address bar can send a token.
PUBLIC_PATHS = frozenset(["/health/live", "/health/ready", "/openapi.json", "/docs"])
PUBLIC_FOLDERS = ("/docs/",)


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, keyring: Keyring) -> None:
        self._app = app
        self._settings = settings
        self._keyring = keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request_id = f"{random.getrandbits(128):032x}"

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [
                    *message["headers"],
                    (b"x-powercontext-request-id", request_id.encode()),
                ]
            await send(message)

        try:
            scope["caller"] = await self._identify(scope)
            _check_path(scope["raw_path"])
            await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        except Exception as error:
            if not isinstance(error, ScopefuseError) or error.status == 500:
                logger.exception("request %s failed", request_id)
            if not isinstance(error, ScopefuseError):
                error = ScopefuseError(
                    "internal_error", f"unexpected failure; see request {request_id} in the log"
                )
            await error_response(error)(scope, receive, send_with_id)

    async def _identify(self, scope: Scope) -> Caller:
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        if not self._settings.auth:
            refuse_web_pages(self._settings, headers.get(b"host", ""), headers.get(b"origin"))
            return Caller()
        # Host and Origin need no check here: a browser never adds a bearer token by itself.
        if scope["path"] in PUBLIC_PATHS or scope["path"].startswith(PUBLIC_FOLDERS):
            return NOBODY
        return await authenticate(self._keyring, headers.get(b"authorization", ""))


def _check_path(raw_path: bytes) -> None:
    # Decoding would turn the first into a separator, and make two ids of the second kind one.
    if b"%" in raw_path:
        if b"%2f" in raw_path.lower():
            raise invalid(["path"], "an id must not hold '/'")
        try:
            unquote_to_bytes(raw_path).decode()
        except UnicodeDecodeError:
            raise invalid(["path"], "must be percent-encoded UTF-8") from None
