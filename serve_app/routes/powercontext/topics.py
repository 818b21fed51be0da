"""The dedicated routes of topic memories."""

from fastapi import APIRouter, Response

from cluster.concurrency.threads import COMPUTING
from cluster.search.outcome import Hit, SearchOutcome
from cluster.search.response import search_headers
from retrieval.analysis import load_analyzer
from retrieval.passages.projection import passages_of
from retrieval.passages.snippets import snippet_of
from schemas.api.search import SearchRequest
from schemas.api.topics import GetTopic, Topic, TopicHits, TopicSearch
from schemas.errors import ScopefuseError
from schemas.families import TOPIC
from schemas.json import Json
from schemas.settings.profiles import CLASSIC
from schemas.storage.records import Artifact
from serve_app.http.openapi import SEARCH_HEADERS, sends
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import Route, TheEngine, needs
from serve_app.routes.powercontext.views import named_sources

router = APIRouter(route_class=Route)


@router.post(
    "/v1/topic-memory/search",
    tags=["search"],
    response_model=TopicHits,
    responses=sends(SEARCH_HEADERS),
    openapi_extra=needs("read"),
)
async def search_topic_memory(request: TopicSearch, engine: TheEngine) -> Response:
    """Hybrid while a model answers, and text otherwise. Scores run from 0 to 100."""
    search = SearchRequest(query=request.query, limit=request.limit, profile=CLASSIC)
    try:
        outcome = await engine.searcher.search(request.scope_id, TOPIC, search, auto=True)
    except ScopefuseError as error:
        # On this route, the contract has the term limit name its parameter in the message alone.
        raise ScopefuseError(error.code, error.message, status=error.status) from error
    hits = await COMPUTING.run(request.scope_id, _hits, outcome)  # details can be long
    mode = "hybrid" if outcome.retrieval.plan.mode == "hybrid" else "fts"
    return json_response({"mode": mode, "hits": hits}, headers=search_headers(outcome))


@router.post("/v1/topic-memory/get", tags=["artifacts"], response_model=Topic, openapi_extra=needs("read"))
async def get_topic_memory(request: GetTopic, engine: TheEngine) -> Response:
    """One revision of a topic."""
    ref = request.artifact
    topic = await engine.catalogs.revision(request.scope_id, TOPIC.name, ref.artifact_id, ref.revision)
    return json_response(
        _heading(topic) | {"detail": topic.content["detail"], "source_refs": named_sources(topic)}
    )


def _heading(topic: Artifact) -> Json:
    return {"artifact": topic.ref(), "title": topic.content["title"], "summary": topic.content["summary"]}


def _hits(outcome: SearchOutcome) -> list[Json]:
    analyzer = load_analyzer(outcome.retrieval.plan.analyzer)
    weights = analyzer.query(outcome.retrieval.plan.query.text).weights

    def view(hit: Hit) -> Json:
        topic = hit.head.artifact()
        parts = outcome.matched_passages(hit)
        snippet = None
        if part := parts.get("detail_fts") or parts.get("detail_vector"):
            chunk = passages_of(topic)[part].lexical
            snippet = snippet_of(chunk, analyzer, weights if "detail_fts" in parts else {})
        return _heading(topic) | {
            "snippet": snippet,
            "score": 100 * hit.candidate.score,
            "matched_by": list(parts),
        }

    return list(map(view, outcome.hits))
