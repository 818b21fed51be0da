"""The two dedicated searches of atomic memories, which score by the raw sum of rank fusion."""

from fastapi import APIRouter, Response

from cluster.concurrency.threads import COMPUTING
from cluster.search.answers import Answer
from cluster.search.response import search_headers
from schemas.api.memories import AtomicSearch, MemoryHits, MemorySearch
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
    answer = await engine.search(request.scope_id, ATOMIC, search)
    return await COMPUTING.run_if(answer.is_large, request.scope_id, _response, answer)


@router.post("/v1/memory/search", response_model=MemoryHits, openapi_extra=needs("read"))
async def search_memory(request: MemorySearch, engine: TheEngine) -> Response:
    """Mode `auto` is hybrid while a model answers, and text otherwise."""
    search = SearchRequest(query=request.query, limit=request.limit, profile=CLASSIC)
    if request.mode != "auto":
        search.mode = "text" if request.mode == "fts" else request.mode
    if request.tag_filter:
        search.filters = Filters.of(tags=request.tag_filter.tags, tag_match=request.tag_filter.match)
    answer = await engine.search(request.scope_id, ATOMIC, search, auto=True)
    return await COMPUTING.run_if(answer.is_large, request.scope_id, _response, answer)


def _response(answer: Answer) -> Response:
    plan = answer.retrieval.plan
    # What leading everywhere adds up to, with the weights scaled to average 1.
    best_sum = len(plan.weights) / (plan.params.rank_constant + 1)
    hits = [
        {
            "memory": memory_view(hit.head.artifact()),
            "score": hit.candidate.score * best_sum,
            "matched_by": list(answer.deciding_parts(ATOMIC, hit)),
        }
        for hit in answer.hits
    ]
    return json_response({"mode": plan.mode, "hits": hits}, headers=search_headers(answer))
