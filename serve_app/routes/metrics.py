"""Prometheus's route."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from serve_app.http.front import Front
from serve_app.routes.dependencies import Route, needs

router = APIRouter(route_class=Route, tags=["service"])


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=needs("admin"))
async def get_metrics(request: Request) -> PlainTextResponse:
    """Summed over all replicas, whichever one answers."""
    front: Front = request.app.state.front
    await front.monitor.report(front.report())
    return PlainTextResponse(await front.monitor.exposition(), media_type="text/plain; version=0.0.4")
