"""The whole engine, put together around two channels that may live here or in other replicas."""

import asyncio
import functools

from cluster.catalog.catalogs import Catalogs
from cluster.catalog.directory import Directory
from cluster.channels.base import Channels
from cluster.channels.lexical import LexicalChannels
from cluster.channels.vector import EmbeddingChannels, VectorChannels
from cluster.concurrency.threads import READING
from cluster.failpoints import failpoint
from cluster.models.embedders import load_embedders
from cluster.models.registry import Models
from cluster.models.rerankers.base import Reranker
from cluster.search.retriever import Retriever
from cluster.search.searcher import Searcher
from cluster.store import Store
from cluster.tables.keys import Keyring
from cluster.tables.query_log import QueryLog
from cluster.writes import artifacts
from cluster.writes.batch import put_batch
from cluster.writes.draft import Draft, new_id
from cluster.writes.memories import add_memories, delete_memories, update_memories
from cluster.writes.writer import Edit, Writer
from schemas.api.artifacts import BatchRequest
from schemas.api.memories import IfExists, NewMemory, Selection, UpdateMemories
from schemas.settings.root import Settings
from schemas.storage.records import Artifact
from schemas.storage.tombstones import Tombstone


class Engine:
    """What routes and commands call to read and write a store. It belongs to one event loop."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        lexical: Channels,
        vector: EmbeddingChannels,
        reranker: Reranker | None = None,
    ) -> None:
        self.settings = settings
        self.store = store
        self.lexical = lexical
        self.vector = vector
        self.reranker = reranker
        self.catalogs = Catalogs(store, settings)
        self.directory = Directory(store, self.catalogs.cache)
        self.keyring = Keyring(store)
        self.models = Models(vector)
        self.writer = Writer(store, self.catalogs, self.models, settings)
        self.query_log = QueryLog(store, settings.query_log) if settings.query_log else None
        retriever = Retriever(lexical, vector, self.models, settings)
        self.searcher = Searcher(store, self.catalogs, retriever, reranker, settings, self.query_log)

    @classmethod
    def in_process(
        cls, settings: Settings, store: Store, with_models: bool = True, reranker: Reranker | None = None
    ) -> "Engine":
        """An engine without Ray. Leaving the models out saves loading them for text-only work."""
        embedders = load_embedders(settings) if with_models else []
        lexical = LexicalChannels(store, settings.cache_size)
        return cls(settings, store, lexical, VectorChannels(store, settings.cache_size, embedders), reranker)

    async def batch(self, scope_id: str, request: BatchRequest, caller: str | None = None) -> list[Artifact]:
        items = functools.cache(lambda: [item.checked() for item in request.artifacts])

        def edit(draft: Draft) -> list[Artifact]:
            return put_batch(items(), draft)

        return await self.writer.write(scope_id, edit, caller, request.embed)

    async def add_memories(
        self, scope_id: str, memories: list[NewMemory], caller: str | None, if_exists: IfExists = "merge"
    ) -> list[str]:
        if not memories:
            return []
        ids = [memory.id or new_id("mem") for memory in memories]
        return await self.writer.write(
            scope_id, functools.partial(add_memories, memories, ids, if_exists), caller
        )

    async def update_memories(self, scope_id: str, request: UpdateMemories, caller: str | None) -> int:
        return await self.writer.write(scope_id, functools.partial(update_memories, request), caller)

    async def delete_memories(self, scope_id: str, request: Selection) -> int:
        return await self._erase(scope_id, functools.partial(delete_memories, request))

    async def erase_artifact(self, scope_id: str, family: str, artifact_id: str) -> None:
        await self._erase(scope_id, functools.partial(artifacts.erase, family, artifact_id))

    async def erase_scope(self, scope_id: str) -> None:
        await self.catalogs.existing(scope_id)
        # The keys first: after a crash between the two, the caller can ask again.
        await READING.run(scope_id, self.keyring.leave_out, scope_id)
        await self._erase(scope_id, Draft.erase_scope)

    async def _erase(self, scope_id: str, erase: Edit[None]) -> int:
        """Returns how many erasures the edit made, once their tombstones are in two tables."""

        def edit(draft: Draft) -> list[Tombstone]:
            erase(draft)
            return list(draft.erased.values())

        if tombstones := await self.writer.write(scope_id, edit, embed=False):
            failpoint("erase.before_second_copy")
            # Shielded, since others wait for the same commit.
            await asyncio.shield(asyncio.wrap_future(self.store.tombstones.add_soon(tombstones)))
        return len(tombstones)
