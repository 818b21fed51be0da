"""An embedding model behind an OpenAI-compatible endpoint."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from cluster.concurrency.gathering import gather_or_cancel
from cluster.models.embedders.base import ModelInfo, Purpose, sendable
from cluster.models.embedders.windows import halves, mean_of
from cluster.models.endpoint import PROBE_TEXT, SHORTEST_CUT, Endpoint
from cluster.models.failures import bad_text, is_bad_text
from schemas.errors import ScopefuseError
from schemas.settings.models import EmbeddingSettings

CALLS_IN_FLIGHT = 16
BATCHES_IN_FLIGHT = 4  # for each call

Outcome = NDArray[np.float32] | ScopefuseError
"""A text's vector, or a failure that concerns this text alone."""


class _Item(BaseModel, strict=True):
    index: int | None = None
    embedding: list[float | None] = Field(min_length=1)  # many servers write NaN as null


class _Answer(BaseModel):
    data: list[_Item]


class RemoteEmbedder:
    def __init__(self, name: str, settings: EmbeddingSettings) -> None:
        self._settings = settings
        self.batch_size, self.concurrency = settings.batch_size, CALLS_IN_FLIGHT
        self._label = f"the embedding model {name!r}"
        # One each, so that neither the pauses nor the connections of bulk work hold up a search.
        self._endpoints = {
            purpose: Endpoint(self._label, settings, "/embeddings", timeout, self._request([PROBE_TEXT]))
            for purpose, timeout in (("query", settings.timeout), ("passage", settings.write_timeout))
        }
        # Without the url: a model that moves to another host makes the same vectors.
        self.info = ModelInfo(f"remote-{settings.dimensions or 'full'}-{settings.model}", name, False)

    async def embed(self, texts: Sequence[str], purpose: Purpose, prefix: str = "") -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self._settings.dimensions or 0), np.float32)
        distinct = list(dict.fromkeys(texts))
        size = self._settings.batch_size
        turns = asyncio.Semaphore(BATCHES_IN_FLIGHT)
        endpoint = self._endpoints[purpose]
        search_deadline = endpoint.deadline()

        async def in_turn(batch: list[str]) -> list[Outcome]:
            async with turns:
                deadline = search_deadline if purpose == "query" else endpoint.deadline()
                outcomes = await self._embed_batch(purpose, prefix, batch, deadline)
                if failures := [outcome for outcome in outcomes if isinstance(outcome, ScopefuseError)]:
                    # No text is blamed unless the model makes a sound vector of another.
                    (probed,) = self._read(await endpoint.probe(deadline), 1)
                    if isinstance(probed, ScopefuseError):
                        raise ScopefuseError("internal_error", probed.message)
                    if purpose == "passage":
                        raise failures[0]
                return outcomes

        outcomes = await _joined(in_turn(distinct[at : at + size]) for at in range(0, len(distinct), size))
        by_text = dict(zip(distinct, outcomes, strict=True))
        return self._matrix([by_text[text] for text in texts])

    def _request(self, texts: list[str]) -> dict[str, Any]:
        width = {"dimensions": self._settings.dimensions} if self._settings.dimensions else {}
        return {"model": self._settings.model, "input": texts, **width}

    async def _post(
        self, purpose: Purpose, prefix: str, texts: list[str], deadline: float
    ) -> list[Outcome] | ScopefuseError:
        """Returns a refusal, which does not say which text is at fault, nor how long a text may be."""
        request = self._request([sendable(prefix + text) for text in texts])
        try:
            return self._read(await self._endpoints[purpose].post(request, deadline), len(texts))
        except ScopefuseError as refusal:
            if not is_bad_text(refusal):
                raise
            return refusal

    async def _embed_batch(
        self, purpose: Purpose, prefix: str, texts: list[str], deadline: float
    ) -> list[Outcome]:
        answer = await self._post(purpose, prefix, texts, deadline)
        if isinstance(answer, list):
            return answer
        if len(texts) > 1:
            parts = [texts[: len(texts) // 2], texts[len(texts) // 2 :]]
            return await _joined(self._embed_batch(purpose, prefix, part, deadline) for part in parts)
        if len(whole := prefix + texts[0]) <= SHORTEST_CUT:
            return [answer]
        if purpose == "query":
            return await self._embed_batch(purpose, "", [whole[: len(whole) // 2]], deadline)
        return [await self._embed_in_parts(prefix, texts[0], deadline)]

    async def _embed_in_parts(self, prefix: str, passage: str, deadline: float) -> Outcome:
        """One request at a time, so that a huge passage does not flood the endpoint."""
        vectors, weights, waiting, too_long = [], [], halves(passage)[::-1], len(passage)
        while waiting:
            part = waiting.pop()
            # A length that was refused is not tried again, which keeps the work linear.
            if len(part) < too_long or len(part) <= SHORTEST_CUT:
                answer = await self._post("passage", prefix, [part], deadline)
                if isinstance(answer, list):
                    if isinstance(vector := answer[0], ScopefuseError):
                        return vector
                    vectors.append(vector)
                    weights.append(len(sendable(part).encode()))  # the nearest to tokens, in any script
                    continue
                if len(part) <= SHORTEST_CUT:
                    return answer
                too_long = len(part)
            waiting += reversed(halves(part))
        return mean_of(list(self._matrix(vectors)), weights)

    def _read(self, answer: object, count: int) -> list[Outcome]:
        try:
            items = _Answer.model_validate(answer).data
        except ValidationError:
            raise self._malformed("no `data` with `embedding`") from None
        if len(items) != count:
            raise self._malformed(f"{len(items)} vectors for {count} texts")
        # Gemini leaves out an index of 0, and some servers leave out all.
        if any(item.index is not None for item in items):
            items.sort(key=lambda item: item.index or 0)
            if [item.index or 0 for item in items] != list(range(count)):
                raise self._malformed("an index that is repeated or names no text")
        return [self._of_unit_length(np.array(item.embedding, np.float64)) for item in items]

    def _of_unit_length(self, vector: NDArray[np.float64]) -> Outcome:
        if (asked := self._settings.dimensions) and len(vector) != asked:
            raise self._malformed(f"a vector of width {len(vector)}, but dimensions is {asked}")
        length = np.linalg.norm(vector)
        if not 0 < length < np.inf:
            return bad_text(f"{self._label} gave a vector that is all zero or not finite")
        unit: NDArray[np.float32] = (vector / length).astype(np.float32)
        return unit

    def _matrix(self, outcomes: Sequence[Outcome]) -> NDArray[np.float32]:
        failures = [outcome for outcome in outcomes if isinstance(outcome, ScopefuseError)]
        if len(failures) == len(outcomes):
            raise failures[0]
        widths = sorted({len(outcome) for outcome in outcomes if isinstance(outcome, np.ndarray)})
        if len(widths) > 1:
            raise self._malformed(f"vectors of width {widths[0]} and of width {widths[-1]}")
        missing = np.full(widths[0], np.nan, np.float32)
        return np.stack([outcome if isinstance(outcome, np.ndarray) else missing for outcome in outcomes])

    def _malformed(self, what: str) -> ScopefuseError:
        return self._endpoints["query"].malformed(what)


async def _joined(parts: Iterable[Awaitable[list[Outcome]]]) -> list[Outcome]:
    return [outcome for outcomes in await gather_or_cancel(parts) for outcome in outcomes]
