"""The two dedicated searches of atomic memories, which score by the raw sum of rank fusion."""

from fastapi import APIRouter, Response

from cluster.concurrency.threads import COMPUTING
from cluster.search.outcome import SearchOutcome
from cluster.search.response import search_headers
from schemas.api.atomic_memories import AtomicSearch, MemoryHits, MemorySearch
from schemas.api.search import Filters, SearchRequest
from schemas.families import ATOMIC
from schemas.settings.profiles import CLASSIC
from serve_app.http.openapi import SEARCH_HEADERS, sends
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import Route, TheEngine, needs
from serve_app.routes.powercontext.views import memory_view

router = APIRouter(route_class=Route, tags=["search"], responses=sends(SEARCH_HEADERS))


@router.post("/v1/atomic-memory/search", response_model=MemoryHits, openapi_extra=needs("read"))
async def search_atomic_memory(request: AtomicSearch, engine: TheEngine) -> Response:
    search = SearchRequest(
        query=request.query,
        limit=request.limit,
        mode=request.mode,
        filters=request.filters(),
        profile=CLASSIC,
    )
    outcome = await engine.searcher.search(request.scope_id, ATOMIC, search)
    return await COMPUTING.run_if(outcome.is_large, request.scope_id, _response, outcome)


@router.post("/v1/memory/search", response_model=MemoryHits, openapi_extra=needs("read"))
async def search_memory(request: MemorySearch, engine: TheEngine) -> Response:
    """Mode `auto` is hybrid while a model answers, and text otherwise."""
    search = SearchRequest(query=request.query, limit=request.limit, profile=CLASSIC)
    if request.mode != "auto":
        search.mode = "text" if request.mode == "fts" else request.mode
    if request.tag_filter:
        search.filters = Filters.of(tags=request.tag_filter.tags, tag_match=request.tag_filter.match)
    outcome = await engine.searcher.search(request.scope_id, ATOMIC, search, auto=True)
    return await COMPUTING.run_if(outcome.is_large, request.scope_id, _response, outcome)


def _response(outcome: SearchOutcome) -> Response:
    plan = outcome.retrieval.plan
    # The sum for rank 1 in every channel, with the weights scaled to average 1.
    best_sum = len(plan.weights) / (plan.params.rank_constant + 1)
    hits = [
        {
            "memory": memory_view(hit.head.artifact()),
            "score": hit.candidate.score * best_sum,
            "matched_by": list(outcome.matched_passages(hit)),
        }
        for hit in outcome.hits
    ]
    return json_response({"mode": plan.mode, "hits": hits}, headers=search_headers(outcome))
