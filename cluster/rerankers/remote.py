"""A reranker behind a `/rerank` endpoint, in the shape that Cohere and Jina share."""

import time

from pydantic import BaseModel, Field, ValidationError

from cluster.embedders.base import sendable
from cluster.endpoint import Endpoint
from schemas.model_settings import RerankerSettings


class _Result(BaseModel, strict=True):
    index: int = Field(ge=0)
    relevance_score: float


class _Answer(BaseModel):
    results: list[_Result]


class RemoteReranker:
    def __init__(self, settings: RerankerSettings) -> None:
        self._settings = settings
        self._endpoint = Endpoint("the reranker", settings, "/rerank")

    async def score(self, query: str, texts: list[str]) -> list[float | None]:
        if not texts:
            return []
        body = {
            "model": self._settings.model,
            "query": sendable(query),
            "documents": list(map(sendable, texts)),
            "top_n": len(texts),
        }
        answer = await self._endpoint.post(body, time.monotonic() + self._settings.timeout)
        try:
            results = _Answer.model_validate(answer).results
        except ValidationError:
            raise self._endpoint.malformed("no `results` with `index` and `relevance_score`") from None
        scores = {result.index: result.relevance_score for result in results}
        if len(scores) < len(results) or max(scores, default=0) >= len(texts):
            raise self._endpoint.malformed("an index that is repeated or names no document")
        return [scores.get(index) for index in range(len(texts))]
