"""What the routes share."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, cast

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.types import Scope

from cluster.engine import Engine
from schemas.fields import MAX_QUERY_BYTES
from serve_app.http.access import Caller, Permission
from serve_app.http.dispatch import RoutePolicy, dispatch
from serve_app.http.middleware import ALWAYS_ANSWERED
from serve_app.http.state import context_of

SCOPE = "/v1/scopes/{scope_id}"
ARTIFACT = SCOPE + "/artifacts/{family}/{artifact_id}"
TAKES_LONG = {"x-takes-long": True}
"""For the `openapi_extra` of a route that only reads, but gets a write's timeout."""


async def _engine(request: Request) -> Engine:
    return context_of(request.scope).server.engine


async def _caller(request: Request) -> Caller:
    return context_of(request.scope).caller


TheEngine = Annotated[Engine, Depends(_engine)]
TheCaller = Annotated[Caller, Depends(_caller)]


def needs(permission: Permission, most_bytes: int | None = None) -> dict[str, Any]:
    """A route's `openapi_extra`, so that what is documented is what is enforced."""
    return {
        "x-permission": permission,
        **({"security": []} if permission == "public" else {}),
        **({"x-max-body-bytes": most_bytes} if most_bytes else {}),
    }


class Route(APIRoute):
    """Authorises before anything is validated or read. A route that names no permission cannot be built."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer, extra = super().get_route_handler(), self.openapi_extra or {}
        permission = extra["x-permission"]
        policy = RoutePolicy(
            self.name,
            permission,
            permission in ("write", "admin") or TAKES_LONG.keys() <= extra.keys(),
            cast(type[BaseModel], self.body_field.field_info.annotation) if self.body_field else None,
            extra.get("x-max-body-bytes", MAX_QUERY_BYTES),
            self.path in ALWAYS_ANSWERED,
        )

        async def handle(request: Request) -> Response:
            scope, scope_id = request.scope, request.path_params.get("scope_id")
            return await dispatch(
                scope, request.receive, policy, scope_id, lambda body: answer(_ReadRequest(scope, body))
            )

        return handle


class _ReadRequest(Request):
    """Hands FastAPI a body that has been read. Its own reading would turn our errors into a 400."""

    def __init__(self, scope: Scope, value: Any) -> None:
        super().__init__(scope)
        self._body, self._json = b"read", value
