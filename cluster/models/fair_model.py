"""An embedding model at which scopes take turns."""

import math

import numpy as np
from numpy.typing import NDArray

from cluster.concurrency.fair_semaphore import Contention, FairSemaphore
from cluster.concurrency.gathering import gather_or_cancel
from cluster.models.embedders.base import Embedder
from schemas.errors import ScopefuseError


class FairModel:
    """While there are other scopes, none takes all of the model, so a short text need not wait at all."""

    def __init__(self, embedder: Embedder, contention: Contention) -> None:
        def slots_per_scope() -> int:
            return max(1, embedder.concurrency - bool(contention))

        self._embedder = embedder
        self._passage_turns = FairSemaphore(embedder.concurrency, slots_per_scope)
        self._query_turns = FairSemaphore(math.inf, slots_per_scope)

    async def embed_query(self, scope_id: str, query: str) -> NDArray[np.float32]:
        """For one that shares no call with other scopes' queries."""
        async with self._query_turns.turn(scope_id):
            return await self._embedder.embed([query], "query")

    async def embed_passages(self, scope_id: str, texts: list[str]) -> NDArray[np.float32]:
        """A batch for each turn."""
        # Texts of like length share a batch, since a model may pad each to the longest.
        order, size = sorted(range(len(texts)), key=lambda n: len(texts[n])), self._embedder.batch_size
        batches = iter([order[start : start + size] for start in range(0, len(order), size)])
        vectors: dict[int, NDArray[np.float32]] = {}

        async def embed_batches() -> None:
            for batch in batches:
                async with self._passage_turns.turn(scope_id):
                    made = await self._embedder.embed([texts[n] for n in batch], "passage")
                vectors.update(zip(batch, made, strict=True))

        await gather_or_cancel(embed_batches() for _ in range(min(self._embedder.concurrency, len(texts))))
        if len(widths := sorted(set(map(len, vectors.values())))) > 1:
            message = f"the model gave vectors of width {widths[0]} and of width {widths[-1]}"
            raise ScopefuseError("internal_error", message)
        return np.stack([vectors[n] for n in range(len(texts))])
