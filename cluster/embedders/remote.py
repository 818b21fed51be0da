"""An embedding model behind an OpenAI-compatible endpoint."""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from cluster.embedders.base import ModelInfo, Purpose, sendable
from cluster.endpoint import Endpoint, RefusedInput
from schemas.errors import ScopefuseError
from schemas.model_settings import EmbeddingSettings

CALLS_IN_FLIGHT = 16
BATCHES_IN_FLIGHT = 4  # for each call
SHORTEST_CUT = 128  # characters; a text this short was refused for something other than its length

Outcome = NDArray[np.float32] | ScopefuseError
"""A text's vector, or a failure that concerns this text alone."""


class _Item(BaseModel, strict=True):
    index: int
    embedding: list[float | None] = Field(min_length=1)  # many servers write NaN as null


class _Answer(BaseModel):
    data: list[_Item]


class RemoteEmbedder:
    def __init__(self, name: str, settings: EmbeddingSettings) -> None:
        self._settings = settings
        self.batch_size, self.concurrency = settings.batch_size, CALLS_IN_FLIGHT
        self._endpoint = Endpoint(f"the embedding model {name!r}", settings, "/embeddings")
        # Without the url: a model that moves to another host makes the same vectors.
        self.info = ModelInfo(f"remote-{settings.dimensions or 'full'}-{settings.model}", name, False)

    async def embed(self, texts: Sequence[str], purpose: Purpose) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self._settings.dimensions or 0), np.float32)
        distinct = list(dict.fromkeys(texts))
        size = self._settings.batch_size
        turns = asyncio.Semaphore(BATCHES_IN_FLIGHT)
        search_deadline = time.monotonic() + self._settings.timeout

        async def in_turn(batch: list[str]) -> list[Outcome]:
            async with turns:
                write_deadline = time.monotonic() + self._settings.write_timeout
                deadline = search_deadline if purpose == "query" else write_deadline
                return await self._embed_batch(list(map(sendable, batch)), purpose, deadline)

        outcomes = await _joined(in_turn(distinct[at : at + size]) for at in range(0, len(distinct), size))
        by_text = dict(zip(distinct, outcomes, strict=True))
        return self._matrix([by_text[text] for text in texts], purpose)

    async def _embed_batch(self, texts: list[str], purpose: Purpose, deadline: float) -> list[Outcome]:
        body: dict[str, Any] = {"model": self._settings.model, "input": texts}
        if self._settings.dimensions:
            body["dimensions"] = self._settings.dimensions
        try:
            return self._read(await self._endpoint.post(body, deadline), len(texts))
        except RefusedInput as refusal:
            # A refusal does not say which text is at fault, nor how long a text may be.
            if len(texts) > 1:
                parts = [texts[: len(texts) // 2], texts[len(texts) // 2 :]]
            elif len(texts[0]) > SHORTEST_CUT:
                parts = [[texts[0][: len(texts[0]) // 2]]]
            elif purpose == "query":
                return [refusal]
            else:
                raise
        return await _joined(self._embed_batch(part, purpose, deadline) for part in parts)

    def _read(self, answer: object, count: int) -> list[Outcome]:
        try:
            items = sorted(_Answer.model_validate(answer).data, key=lambda item: item.index)
        except ValidationError:
            raise self._endpoint.malformed("no `data` with `index` and `embedding`") from None
        if len(items) != count:
            raise self._endpoint.malformed(f"{len(items)} vectors for {count} texts")
        if [item.index for item in items] != list(range(count)):
            raise self._endpoint.malformed("an index that is repeated or names no text")
        return [self._of_unit_length(np.array(item.embedding, np.float64)) for item in items]

    def _of_unit_length(self, vector: NDArray[np.float64]) -> Outcome:
        if (asked := self._settings.dimensions) and len(vector) != asked:
            return self._endpoint.malformed(f"a vector of width {len(vector)}, but dimensions is {asked}")
        length = np.linalg.norm(vector)
        if not 0 < length < np.inf:
            return self._endpoint.malformed("a vector that is all zero or not finite")
        unit: NDArray[np.float32] = (vector / length).astype(np.float32)
        return unit

    def _matrix(self, outcomes: list[Outcome], purpose: Purpose) -> NDArray[np.float32]:
        failures = [outcome for outcome in outcomes if isinstance(outcome, ScopefuseError)]
        if failures and (purpose == "passage" or len(failures) == len(outcomes)):
            raise failures[0]
        widths = sorted({len(outcome) for outcome in outcomes if isinstance(outcome, np.ndarray)})
        if len(widths) > 1:
            raise self._endpoint.malformed(f"vectors of width {widths[0]} and of width {widths[-1]}")
        missing = np.full(widths[0], np.nan, np.float32)
        return np.stack([outcome if isinstance(outcome, np.ndarray) else missing for outcome in outcomes])


async def _joined(parts: Iterable[Awaitable[list[Outcome]]]) -> list[Outcome]:
    """Runs the parts side by side. One that fails stops the others, which would be paid for in vain."""
    tasks = [asyncio.ensure_future(part) for part in parts]
    try:
        return [outcome for outcomes in await asyncio.gather(*tasks) for outcome in outcomes]
    finally:
        for task in tasks:
            task.cancel()
