"""A reranker behind a `/rerank` endpoint, in the shape that Cohere and Jina share."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from cluster.models.embedders.base import sendable
from cluster.models.endpoint import PROBE_TEXT, SHORTEST_CUT, Endpoint
from cluster.models.failures import is_bad_text
from schemas.errors import ScopefuseError
from schemas.settings.models import RerankerSettings


class _Result(BaseModel, strict=True):
    index: int = Field(0, ge=0)  # servers built on protobuf leave out a 0
    relevance_score: float


class _Answer(BaseModel):
    results: list[_Result]


class RemoteReranker:
    def __init__(self, settings: RerankerSettings) -> None:
        self._settings = settings
        probe = self._request(PROBE_TEXT, [PROBE_TEXT])
        self._endpoint = Endpoint("the reranker", settings, "/rerank", settings.timeout, probe)

    async def is_latin_only(self) -> bool:
        return False

    async def score(self, query: str, texts: list[str], scope_id: str = "") -> list[float | None]:
        if not texts:
            return []
        answer = await self._post(sendable(query), list(map(sendable, texts)), self._endpoint.deadline())
        try:
            results = _Answer.model_validate(answer).results
        except ValidationError:
            raise self._endpoint.malformed("no `results` with `index` and `relevance_score`") from None
        scores = {result.index: result.relevance_score for result in results}
        if len(scores) < len(results) or max(scores, default=0) >= len(texts):
            raise self._endpoint.malformed("an index that is repeated or names no document")
        return [scores.get(index) for index in range(len(texts))]

    def _request(self, query: str, texts: list[str]) -> dict[str, Any]:
        return {"model": self._settings.model, "query": query, "documents": texts, "top_n": len(texts)}

    async def _post(self, query: str, texts: list[str], deadline: float) -> Any:
        """Cuts the longest texts until all are taken: in one request, so that the scores compare."""
        try:
            return await self._endpoint.post(self._request(query, texts), deadline)
        except ScopefuseError as refusal:
            longest = max(map(len, [query, *texts]))
            if not is_bad_text(refusal) or longest <= SHORTEST_CUT:
                raise
        return await self._post(query[: longest // 2], [text[: longest // 2] for text in texts], deadline)
