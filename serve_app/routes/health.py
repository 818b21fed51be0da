"""Health checks."""

import asyncio
from collections.abc import Awaitable

from fastapi import APIRouter, Response

from schemas.service import Liveness, Readiness
from serve_app.bodies import json_response
from serve_app.routing import Route, TheEngine, needs

CHECK_SECONDS = 3

router = APIRouter(route_class=Route, tags=["service"])


@router.get("/health/live", response_model=Liveness, openapi_extra=needs("public"))
async def get_liveness() -> Response:
    return json_response({"status": "ok"})


@router.get(
    "/health/ready",
    response_model=Readiness,
    responses={503: {"model": Readiness}},
    openapi_extra=needs("public"),
)
async def get_readiness(engine: TheEngine) -> Response:
    """Ready while text can be searched. Without the vector channel the status is `degraded`, and still 200."""
    probes = asyncio.to_thread(engine.store.check), engine.lexical.search([]), engine.vector.search([])
    checks = dict(
        zip(("store", "lexical", "vector"), await asyncio.gather(*map(_outcome, probes)), strict=True)
    )
    failed = {name for name, outcome in checks.items() if outcome != "ready"}
    if failed - {"vector"}:
        return json_response({"status": "not_ready", "checks": checks}, 503)
    return json_response({"status": "degraded" if failed else "ready", "checks": checks})


async def _outcome(probe: Awaitable[object]) -> str:
    try:
        await asyncio.wait_for(probe, CHECK_SECONDS)
    except Exception:
        return "unavailable"
    return "ready"
