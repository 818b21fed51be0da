"""A search's outcome as the unified response, which `schemas.api.search.SearchResponse` describes."""

import json
from typing import Any

import orjson

from cluster.failpoints import failpoint
from cluster.search.outcome import Hit, SearchOutcome
from retrieval.explaining import Explainer
from retrieval.index.vectors import l2_distance
from schemas.storage.query_log import SEARCH_ID_HEADER


def unified_response(outcome: SearchOutcome) -> bytes:
    request = outcome.retrieval.plan.request
    results = [hit.head.search_view().result for hit in outcome.hits]
    if request.include_scores:
        results = _each_with("scores", results, [_scores(outcome, hit) for hit in outcome.hits])
    if not request.wants_explanation:
        return _object(results)

    failpoint("search.before_explain", outcome.scope_id)
    explainer = Explainer(outcome.retrieval, outcome.selection)
    explanation = explainer.search()
    if request.why is not None:
        head = outcome.why_head
        explanation["why"] = explainer.why(request.why, head.artifact() if head else None)
    explained = [explainer.result(candidate, head.artifact()) for head, candidate in outcome.hits]
    results = _each_with("explain", results, explained)
    # Not orjson, which refuses a rank constant of more than 64 bits.
    return _object(results, b',"explain":', json.dumps(explanation).encode())


def search_headers(outcome: SearchOutcome) -> dict[str, str]:
    headers = {"X-Scopefuse-Degraded": ", ".join(outcome.degraded), SEARCH_ID_HEADER: outcome.search_id}
    return {name: value for name, value in headers.items() if value}


def _object(results: list[bytes], *more: bytes) -> bytes:
    """The response's bytes. `join` lets other threads run while it copies, which `%` does not."""
    return b"".join([b'{"results":[', b",".join(results), b"]", *more, b"}"])


def _each_with(key: str, objects: list[bytes], values: list[dict[str, Any]]) -> list[bytes]:
    pairs = zip(objects, map(orjson.dumps, values), strict=True)
    return [b'%b,"%b":%b}' % (encoded[:-1], key.encode(), value) for encoded, value in pairs]


def _scores(outcome: SearchOutcome, hit: Hit) -> dict[str, Any]:
    channels = {}
    for channel, ranking, position in outcome.matches(hit):
        score = ranking.raw(position)
        raw, metric = (score, "bm25") if channel.type == "lexical" else (l2_distance(score), "l2_distance")
        channels[channel.name] = {"raw": raw, "metric": metric, "higher_is_better": metric == "bm25"}
    return {"retrieval": hit.candidate.score, "channels": channels}
