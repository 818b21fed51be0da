"""A search's outcome as the unified response, which `schemas.api.search.SearchResponse` describes."""

import json
from typing import Any

import orjson

from cluster.failpoints import failpoint
from cluster.search.outcome import Hit, SearchOutcome
from retrieval.explaining import Explainer
from retrieval.index.vectors import l2_distance
from schemas.json import Json
from schemas.storage.query_log import SEARCH_ID_HEADER
from schemas.storage.records import Artifact


def unified_response(outcome: SearchOutcome) -> bytes:
    request = outcome.retrieval.plan.request
    results = [hit.head.view(_result) for hit in outcome.hits]
    if request.include_scores:
        results = _each_with("scores", results, [_scores(outcome, hit) for hit in outcome.hits])
    if not request.wants_explanation:
        return _object(results)

    explanation, explained = explanations(outcome)
    results = _each_with("explain", results, explained)
    # Not orjson, which refuses a rank constant of more than 64 bits.
    return _object(results, b',"explain":', json.dumps(explanation).encode())


def explanations(outcome: SearchOutcome) -> tuple[Json, list[Json]]:
    """Of the search, and of each hit."""
    failpoint("search.before_explain", outcome.scope_id)
    explainer = Explainer(outcome.retrieval, outcome.selection)
    explanation = explainer.search()
    if outcome.why:
        key, head = outcome.why
        explanation["why"] = explainer.why(key, head.artifact() if head else None)
    return explanation, [explainer.result(hit.candidate, hit.head.artifact()) for hit in outcome.hits]


def _result(artifact: Artifact) -> Json:
    """A `SearchResult` without scores."""
    lineage = artifact.lineage() | {"publication_source": None, "publication_digest": None}
    lineage |= {"tags": artifact.tags, "context": artifact.context, "metadata": artifact.metadata}
    return artifact.ref() | {"content": artifact.content, "lineage": lineage}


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
