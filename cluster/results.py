"""A search's answer as the unified response, which `schemas.search.SearchResponse` describes."""

from typing import Any

from cluster.searcher import Answer, Hit
from retrieval.vectors import l2_distance
from schemas.families import Family


def unified_response(family: Family, answer: Answer, include_scores: bool) -> dict[str, Any]:
    results = []
    for hit in answer.hits:
        artifact = hit.artifact
        result = artifact.ref()
        result["content"] = artifact.content
        result["lineage"] = {
            **artifact.lineage(),
            "publication_source": None,
            "publication_digest": None,
            "tags": artifact.tags,
            "context": artifact.context,
            "metadata": artifact.metadata,
        }
        if include_scores:
            result["scores"] = {
                "retrieval": hit.candidate.score,
                "channels": _channel_scores(family, answer, hit),
            }
        results.append(result)
    return {"results": results}


def _channel_scores(family: Family, answer: Answer, hit: Hit) -> dict[str, Any]:
    scores = {}
    for channel in family.channels:
        if (place := hit.candidate.places.get(channel.name)) is None:
            continue
        score = answer.rankings[channel.name].scores[place]
        if channel.type == "lexical":
            scores[channel.name] = {"raw": score, "metric": "bm25", "higher_is_better": True}
        else:
            scores[channel.name] = {
                "raw": l2_distance(score),
                "metric": "l2_distance",
                "higher_is_better": False,
            }
    return scores
