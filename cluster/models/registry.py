"""Which of the deployment's embedding models serves a scope."""

from cluster.models.embedders.base import ModelInfo
from cluster.models.embedding import Embedding
from schemas.storage.records import GIVEN_VECTORS, ScopeRecord


class Models:
    def __init__(self, embedding: Embedding) -> None:
        self.embedding = embedding
        self._listed: list[ModelInfo] | None = None

    @property
    def surely_none(self) -> bool:
        return self._listed == []

    async def listed(self) -> list[ModelInfo]:
        """Asked for on first need, so that text search never waits for the vector channel."""
        if self._listed is None:
            self._listed = await self.embedding.models()
        return self._listed

    async def for_scope(self, record: ScopeRecord) -> ModelInfo | None:
        """The model that made the scope's vectors, or the default if it has none yet."""
        return next((model for model in await self.listed() if record.model in (None, model.id)), None)

    async def why_none_for(self, record: ScopeRecord) -> str:
        if record.model == GIVEN_VECTORS:
            return "this is a scope of given vectors, and the search has no `vector` of its own"
        if not await self.listed():
            return "no embedding model is set"
        if (name := record.model_name) in [model.name for model in await self.listed()]:
            remedy = f"run `scopefuse backfill --embedding {name}`"
            return f"{name!r} has changed since it made the scope's vectors; {remedy}"
        return f"the scope's vectors were made by {record.model_name!r}, which the settings do not list"
