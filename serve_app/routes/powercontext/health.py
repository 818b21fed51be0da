"""Health checks, and what the service can do."""

import asyncio
import contextvars
from collections.abc import Awaitable

from fastapi import APIRouter, Request, Response

from cluster.engine import Engine
from cluster.failpoints import failpoint
from cluster.store.write_failures import WriteFailure
from schemas.api.service import Capabilities, Liveness, Readiness
from schemas.families import FAMILIES
from serve_app.http.responses import json_response
from serve_app.http.state import context_of
from serve_app.routes.dependencies import Route, TheEngine, needs

CHECK_SECONDS = 3

router = APIRouter(route_class=Route, tags=["service"])


@router.get("/health/live", response_model=Liveness, openapi_extra=needs("public"))
async def get_liveness() -> Response:
    return json_response({"status": "ok"})


@router.get(
    "/health/ready",
    response_model=Readiness,
    responses={503: {"model": Readiness, "description": "Not ready."}},
    openapi_extra=needs("public"),
)
async def get_readiness(request: Request) -> Response:
    """Ready while text can be searched. Without writes, vectors or the reranker: `degraded`, and still 200."""
    server = context_of(request.scope).server
    # One at a time, since it needs no key and no admission, and its probes take shared threads.
    if server.readiness_check is None or server.readiness_check.done():
        server.readiness_check = asyncio.create_task(_checks(server.engine), context=contextvars.Context())
    checks = await asyncio.shield(server.readiness_check)
    failed = {name for name, outcome in checks.items() if outcome != "ready"}
    if failed - {"writes", "vector", "reranker"}:
        return json_response({"status": "not_ready", "checks": checks}, 503)
    return json_response({"status": "degraded" if failed else "ready", "checks": checks})


@router.get("/v1/capabilities", response_model=Capabilities, openapi_extra=needs("key"))
async def get_capabilities(engine: TheEngine) -> Response:
    vector_modes = ["vector", "hybrid"] if await engine.models.listed() else []
    return json_response(
        {
            "source_types": ["content"],
            "artifact_families": list(FAMILIES),
            "context_versions": [],
            "search_modes": ["auto", "fts", *vector_modes],
            "memory_extraction": False,
            "handoff_generation": False,
        }
    )


async def _checks(engine: Engine) -> dict[str, str]:
    failpoint("health.before_probes")
    probes: dict[str, Awaitable[object]] = {
        "store": asyncio.to_thread(engine.store.check),
        "writes": asyncio.to_thread(engine.store.write_failure),
        "lexical": engine.lexical.search([]),
        "vector": engine.vector.search([]),
    }
    if engine.settings.auth:
        probes["keys"] = engine.keyring.find("")
    if engine.reranker:
        probes["reranker"] = engine.reranker.score("", [])
    return dict(zip(probes, await asyncio.gather(*map(_outcome, probes.values())), strict=True))


async def _outcome(probe: Awaitable[object]) -> str:
    try:
        result = await asyncio.wait_for(probe, CHECK_SECONDS)
    except Exception:
        return "unavailable"
    return result.cause if isinstance(result, WriteFailure) else "ready"
