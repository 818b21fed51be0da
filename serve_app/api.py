"""The FastAPI application, around an engine. It runs with or without Ray."""

import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from schemas.errors import ScopefuseError, invalid_from
from serve_app.console import add_console
from serve_app.http.examples import INTRODUCTION
from serve_app.http.middleware import RequestMiddleware
from serve_app.http.openapi import complete_document
from serve_app.http.responses import error_response
from serve_app.http.state import ServerState
from serve_app.routes import ROUTERS
from serve_app.routes.fast_path import SearchFastPath


def create_api(server: ServerState) -> ASGIApp:
    engine = server.engine

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        yield
        if engine.query_log:
            await engine.query_log.flush()

    api = FastAPIOffline(
        lifespan=lifespan,
        title="scopefuse",
        description=INTRODUCTION,
        version=version("scopefuse"),
        static_url="/docs/assets",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # its default is a site on the internet
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redirect_slashes=False,
        exception_handlers={
            RequestValidationError: _refuse_input,
            HTTPException: _refuse_route,
            Exception: _leave_to_the_middleware,
        },
    )
    for router in ROUTERS:
        api.include_router(router)
    add_console(api)
    generate, auth = api.openapi, engine.settings.auth
    api.openapi = functools.cache(lambda: complete_document(generate(), auth))  # type: ignore[method-assign]
    return RequestMiddleware(SearchFastPath(api, server), server)


async def _leave_to_the_middleware(request: Request, error: Exception) -> Response:
    raise error


async def _refuse_input(request: Request, error: RequestValidationError) -> Response:
    # FastAPI starts each path with where the parameter stood: "body", "path", "query" or "header".
    return error_response(invalid_from({**problem, "loc": problem["loc"][1:]} for problem in error.errors()))


async def _refuse_route(request: Request, error: HTTPException) -> Response:
    code = "method_not_allowed" if error.status_code == 405 else "not_found"
    return error_response(
        ScopefuseError(code, f"no route {request.method} {request.scope['path']}"), error.headers
    )
