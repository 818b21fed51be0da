"""The FastAPI application, around an engine. It runs with or without Ray."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from cluster.engine import Engine
from cluster.keys import Keyring
from schemas.errors import ScopefuseError, invalid_from
from schemas.service import ErrorEnvelope
from serve_app.bodies import error_response
from serve_app.gate import Gate
from serve_app.routes import ROUTERS, search


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI cannot know that the gate asks for keys."""
        document = super().openapi()
        if self.state.engine.settings.auth:
            document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"key": []}]
        return document


def create_api(engine: Engine) -> ASGIApp:
    api = _Api(
        title="scopefuse",
        version=version("scopefuse"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorEnvelope}, "5XX": {"model": ErrorEnvelope}},
        exception_handlers={
            RequestValidationError: _refuse_input,
            HTTPException: _refuse_route,
            Exception: _leave_to_the_gate,
        },
    )
    api.state.engine = engine
    api.state.keyring = keyring = Keyring(engine.store)
    for router in ROUTERS:
        api.include_router(router)
    return Gate(search.SearchShortcut(api, engine), engine.settings, keyring)


async def _leave_to_the_gate(request: Request, error: Exception) -> Response:
    raise error


async def _refuse_input(request: Request, error: RequestValidationError) -> Response:
    # FastAPI starts each path with where the parameter stood: "body", "path", "query" or "header".
    return error_response(invalid_from({**problem, "loc": problem["loc"][1:]} for problem in error.errors()))


async def _refuse_route(request: Request, error: HTTPException) -> Response:
    code = "method_not_allowed" if error.status_code == 405 else "not_found"
    return error_response(
        ScopefuseError(code, f"no route {request.method} {request.scope['path']}"), error.headers
    )
