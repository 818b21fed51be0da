"""What the routes share."""

import functools
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute

from cluster.engine import Engine
from cluster.keys import Keyring
from schemas.fields import MAX_SCOPE_ID_LENGTH
from serve_app.access import Caller, Permission
from serve_app.admission import Admission
from serve_app.bodies import JsonRequest

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

SCOPE = "/v1/scopes/{scope_id}"
ARTIFACT = SCOPE + "/artifacts/{family}/{artifact_id}"
TAKES_LONG = {"x-takes-long": True}
"""For `openapi_extra`: it only reads, but has as much time as a write."""


async def _engine(request: Request) -> Engine:
    engine: Engine = request.app.state.front.engine
    return engine


async def _keyring(request: Request) -> Keyring:
    keyring: Keyring = request.app.state.front.engine.keyring
    return keyring


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


TheEngine = Annotated[Engine, Depends(_engine)]
TheKeyring = Annotated[Keyring, Depends(_keyring)]
TheCaller = Annotated[Caller, Depends(_caller)]


def needs(permission: Permission) -> dict[str, Any]:
    """A route's `openapi_extra`, so that what is documented is what is enforced."""
    return {"x-permission": permission, **({"security": []} if permission == "public" else {})}


class Route(APIRoute):
    """Authorises before anything is validated or read. A route that names no permission cannot be built."""

    def get_route_handler(self) -> Handler:
        answer = super().get_route_handler()
        permission = (self.openapi_extra or {})["x-permission"]
        writes = permission in ("write", "admin") or TAKES_LONG.keys() <= (self.openapi_extra or {}).keys()

        async def handle(request: Request) -> Response:
            request = JsonRequest(request.scope, request.receive)
            request.scope["operation"] = self.name
            caller: Caller = request.scope["caller"]
            caller.require(permission, scope_id := request.path_params.get("scope_id"))
            # Read here, because FastAPI would turn our errors into its own 400. It validates this very
            # object, so a repeated key cannot show one scope to this check and another to the route.
            if self.body_field and isinstance(body := await request.json(), dict):
                caller.require(permission, body.get("scope_id"))
                scope_id = scope_id or body.get("scope_id")
            if not isinstance(scope_id, str) or len(scope_id) > MAX_SCOPE_ID_LENGTH:
                return await answer(request)
            admission: Admission = request.app.state.front.admission
            return await admission.serve(scope_id, functools.partial(answer, request), writes)

        return handle
