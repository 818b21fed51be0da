"""A search's answer as the unified response, which `schemas.search.SearchResponse` describes."""

from typing import Any

import orjson

from cluster.searcher import Answer, Hit
from retrieval.vectors import l2_distance
from schemas.families import Family


def unified_response(family: Family, answer: Answer, include_scores: bool) -> bytes:
    results = [hit.head.listing().result for hit in answer.hits]
    if include_scores:
        scores = (orjson.dumps(_scores(family, answer, hit)) for hit in answer.hits)
        results = [
            b'%b,"scores":%b}' % (result[:-1], own) for result, own in zip(results, scores, strict=True)
        ]
    return b'{"results":[%b]}' % b",".join(results)


def _scores(family: Family, answer: Answer, hit: Hit) -> dict[str, Any]:
    channels = {}
    for channel, ranking, place in answer.matches(family, hit):
        score = ranking.scores[place]
        if channel.type == "lexical":
            channels[channel.name] = {"raw": score, "metric": "bm25", "higher_is_better": True}
        else:
            channels[channel.name] = {
                "raw": l2_distance(score),
                "metric": "l2_distance",
                "higher_is_better": False,
            }
    return {"retrieval": hit.candidate.score, "channels": channels}
