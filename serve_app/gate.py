"""What every request passes through: it gets an id, is screened, and fails only with the error envelope."""

import logging
import random
from urllib.parse import unquote_to_bytes

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from schemas.errors import ScopefuseError, invalid
from schemas.settings import Settings
from serve_app.access import Caller
from serve_app.bodies import error_response
from serve_app.exposure import refuse_web_pages

logger = logging.getLogger("ray.serve")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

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
            self._screen(scope)
            scope["caller"] = Caller()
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

    def _screen(self, scope: Scope) -> None:
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        refuse_web_pages(self._settings, headers.get(b"host", ""), headers.get(b"origin"))
        # Decoding would turn the first into a separator, and make two ids of the second kind one.
        if b"%" in (raw_path := scope["raw_path"]):
            if b"%2f" in raw_path.lower():
                raise invalid(["path"], "an id must not hold '/'")
            try:
                unquote_to_bytes(raw_path).decode()
            except UnicodeDecodeError:
                raise invalid(["path"], "must be percent-encoded UTF-8") from None
