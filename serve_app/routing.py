"""What the routes share."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute

from cluster.engine import Engine
from serve_app.bodies import JsonRequest

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

SCOPE = "/v1/scopes/{scope_id}"
ARTIFACT = SCOPE + "/artifacts/{family}/{artifact_id}"


async def _engine(request: Request) -> Engine:
    engine: Engine = request.app.state.engine
    return engine


TheEngine = Annotated[Engine, Depends(_engine)]


class Route(APIRoute):
    def get_route_handler(self) -> Handler:
        answer = super().get_route_handler()

        async def handle(request: Request) -> Response:
            request = JsonRequest(request.scope, request.receive)
            if self.body_field:
                await request.json()  # here, because FastAPI would turn our errors into its own 400
            return await answer(request)

        return handle
