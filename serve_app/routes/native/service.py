"""The deployment's ranking profiles and metrics."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from schemas.api.service import Profiles
from schemas.settings.profiles import CLASSIC
from serve_app.http.responses import json_response
from serve_app.http.state import context_of
from serve_app.routes.dependencies import Route, TheEngine, needs

router = APIRouter(route_class=Route, tags=["service"])


@router.get("/v1/profiles", response_model=Profiles, openapi_extra=needs("key"))
async def list_profiles(engine: TheEngine) -> Response:
    """The names of the ranking profiles."""
    default = engine.settings.profile or CLASSIC
    return json_response({"default": default, "profiles": list(engine.settings.profiles)})


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=needs("admin"))
async def get_metrics(request: Request) -> PlainTextResponse:
    """Summed over all replicas, whichever one answers."""
    server = context_of(request.scope).server
    await server.monitor.report(server.report())
    return PlainTextResponse(await server.monitor.exposition(), media_type="text/plain; version=0.0.4")
