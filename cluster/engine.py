"""The whole engine, put together around two channels that may live here or in other replicas."""

import functools

from cluster.catalog import Catalogs
from cluster.channels import Channels, EmbeddingChannels, LexicalChannels, VectorChannels
from cluster.directory import Directory
from cluster.embedders import load_embedders
from cluster.models import Models
from cluster.rerankers.base import Reranker
from cluster.searcher import Searcher
from cluster.store import Store
from cluster.writes.batch import put_batch
from cluster.writes.writer import Writer
from retrieval.analysis import CURRENT_VERSIONS
from schemas.artifacts import BatchRequest
from schemas.records import Artifact
from schemas.settings import Settings


class Engine:
    """Belongs to one event loop."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        lexical: Channels,
        vector: VectorChannels,
        reranker: Reranker | None = None,
    ) -> None:
        self.settings = settings
        self.store = store
        self.lexical = lexical
        self.vector = vector
        self.reranker = reranker
        self.catalogs = Catalogs(store, settings.cache_size, settings.max_staleness)
        self.directory = Directory(store, self.catalogs.cache)
        self.models = Models(vector)
        self.searcher = Searcher(self.catalogs, lexical, vector, self.models, reranker, settings)
        self.writer = Writer(store, self.catalogs, vector, self.models, CURRENT_VERSIONS[settings.analyzer])

    @classmethod
    def in_process(
        cls, settings: Settings, store: Store, with_models: bool = True, reranker: Reranker | None = None
    ) -> "Engine":
        """Without Ray. Leaving the models out saves loading them for text-only work."""
        embedders = load_embedders(settings) if with_models else []
        lexical = LexicalChannels(store, settings.cache_size)
        return cls(
            settings, store, lexical, EmbeddingChannels(store, settings.cache_size, embedders), reranker
        )

    async def batch(self, scope_id: str, request: BatchRequest, caller: str | None = None) -> list[Artifact]:
        return await self.writer.write(
            scope_id, functools.partial(put_batch, request.artifacts), caller, request.embed
        )
