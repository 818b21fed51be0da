"""The embedding models as the engine calls them, by id, and the checks on what they return."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cluster.models.embedders.base import Embedder, ModelInfo
from cluster.models.failures import bad_text
from schemas.errors import ScopefuseError

Vectors = NDArray[np.float32]


class Embedding(Protocol):
    async def models(self) -> list[ModelInfo]:
        """The default first."""

    async def embed_passages(self, model_id: str, texts: list[str], scope_id: str = "") -> Vectors: ...


class Embedders:
    def __init__(self, embedders: Sequence[Embedder]) -> None:
        self._embedders = {embedder.info.id: embedder for embedder in embedders}

    async def models(self) -> list[ModelInfo]:
        return [embedder.info for embedder in self._embedders.values()]

    async def embed_passages(self, model_id: str, texts: list[str], scope_id: str = "") -> Vectors:
        return well_formed(await self._embedders[model_id].embed(texts, "passage"))


def well_formed(vectors: Vectors) -> Vectors:
    if not np.isfinite(vectors).all():
        raise bad_text("the model refused a text, or gave a vector that is all zero or not finite")
    return vectors


def check_width(width: int, stored_width: int | None) -> None:
    if stored_width and width != stored_width:
        message = f"the model gave vectors of width {width}, but the scope's have width {stored_width}"
        raise ScopefuseError("internal_error", message)
