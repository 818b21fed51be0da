"""A search's answer as the unified response, which `schemas.api.search.SearchResponse` describes."""

import json
from typing import Any

import orjson

from cluster.failpoints import failpoint
from cluster.search.answers import Answer, Hit
from retrieval.explaining import Explainer
from retrieval.index.vectors import l2_distance
from schemas.api.search import SearchRequest
from schemas.families import Family
from schemas.storage.query_log import SEARCH_ID_HEADER


def unified_response(family: Family, request: SearchRequest, answer: Answer) -> bytes:
    results = [hit.head.listing().result for hit in answer.hits]
    if request.include_scores:
        results = _each_with("scores", results, [_scores(family, answer, hit) for hit in answer.hits])
    if not request.wants_explanation:
        return _object(results)

    failpoint("search.before_explain", answer.pin.scope_id)
    explainer = Explainer(answer.retrieval, answer.selection)
    explanation = explainer.search()
    if request.why is not None:
        explanation["why"] = explainer.why(
            request.why, answer.asked_about.artifact() if answer.asked_about else None
        )
    explained = [explainer.result(candidate, head.artifact()) for head, candidate in answer.hits]
    results = _each_with("explain", results, explained)
    # Not orjson, which refuses a rank constant of more than 64 bits.
    return _object(results, b',"explain":', json.dumps(explanation).encode())


def search_headers(answer: Answer) -> dict[str, str]:
    headers = {"X-Scopefuse-Degraded": ", ".join(answer.went_without), SEARCH_ID_HEADER: answer.search_id}
    return {name: value for name, value in headers.items() if value}


def _object(results: list[bytes], *more: bytes) -> bytes:
    """`join` lets other threads run while it copies, which `%` does not."""
    return b"".join([b'{"results":[', b",".join(results), b"]", *more, b"}"])


def _each_with(key: str, objects: list[bytes], values: list[dict[str, Any]]) -> list[bytes]:
    pairs = zip(objects, map(orjson.dumps, values), strict=True)
    return [b'%b,"%b":%b}' % (encoded[:-1], key.encode(), value) for encoded, value in pairs]


def _scores(family: Family, answer: Answer, hit: Hit) -> dict[str, Any]:
    channels = {}
    for channel, ranking, place in answer.matches(family, hit):
        score = ranking.raw(place)
        if channel.type == "lexical":
            channels[channel.name] = {"raw": score, "metric": "bm25", "higher_is_better": True}
        else:
            channels[channel.name] = {
                "raw": l2_distance(score),
                "metric": "l2_distance",
                "higher_is_better": False,
            }
    return {"retrieval": hit.candidate.score, "channels": channels}
