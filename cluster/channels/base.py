"""What the lexical and the vector channels share: answering a batch of requests from warm indexes."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from operator import attrgetter
from typing import Generic, NamedTuple, Protocol

from cluster.channels.loading import Index
from cluster.channels.warm import IndexVersion, WarmIndexes
from cluster.concurrency.threads import COMPUTING, SCORING
from cluster.store.handover import HandedRows
from retrieval.query import ChannelQuery, CorpusStatistics
from retrieval.ranking import ChannelResult

BATCH_WAIT_SECONDS = 0.015  # enough to load a small scope, or a few new rows
MOST_LOADS_WAITED_FOR = 4  # they share the processor, so each adds that time


class ChannelRequest(NamedTuple):
    """A query, the index to run it on, and how to schedule it."""

    version: IndexVersion
    query: ChannelQuery
    is_batched: bool = False
    """It shares its call with other searches, so it gets `RetryAlone` rather than hold them up."""
    is_heavy: bool = False
    """It takes long even on a small index, so it runs in a thread. Such a request is never batched."""
    query_vector: bytes | None = None
    """The query's embedding, once it is known, so that the model is asked once."""
    pooled_with: tuple[str, ...] = ()
    """The scopes of one ranking. Unless its call holds them all, it is answered with statistics alone."""
    rows: tuple[HandedRows, ...] = ()
    """What the index would otherwise have to read, if it is cold or behind."""

    def with_statistics(self, statistics: CorpusStatistics | None) -> "ChannelRequest":
        return self._replace(query=self.query._replace(statistics=statistics), pooled_with=(), rows=())


class RetryAlone(Exception):
    """The index is still loading, or is large: send the request again, outside a batch."""

    query_vector: bytes | None = None


class Channels(Protocol):
    """All channels of one type, lexical or vector, in this process or in another deployment."""

    async def search(self, requests: list[ChannelRequest]) -> list[ChannelResult | Exception]: ...

    async def load(self, version: IndexVersion) -> None: ...


class LocalChannels(ABC, Generic[Index]):
    indexes: WarmIndexes[Index]

    async def load(self, version: IndexVersion) -> None:
        await asyncio.shield(self.indexes.start_loading(version))

    async def search(self, requests: list[ChannelRequest]) -> list[ChannelResult | Exception]:
        """A request that fails gets its exception as its result, and does not fail the others."""
        started = time.perf_counter()
        # Oldest first, so that one load also serves the later versions of its scope.
        versions = sorted({request.version for request in requests}, key=attrgetter("seq"))
        rows = {request.version: request.rows for request in requests if request.rows}
        found = {
            each: self.indexes.ready(each) or self.indexes.start_loading(each, rows.get(each, ()))
            for each in versions
        }
        prepared = await self._prepare(requests)
        if loads := [load for load in found.values() if isinstance(load, asyncio.Task) and not load.done()]:
            patience = BATCH_WAIT_SECONDS * min(len(loads), MOST_LOADS_WAITED_FOR)
            await asyncio.wait(loads, timeout=patience if requests[0].is_batched else None)

        results: list[ChannelResult | Exception] = []
        for request, ready in zip(requests, prepared, strict=True):
            try:
                result = await self._run(request, ready, found[request.version])
                results.append(result._replace(seconds=time.perf_counter() - started))
            except RetryAlone as retry:
                retry.query_vector = None if isinstance(ready, Exception) else ready.query_vector
                results.append(retry.with_traceback(None))  # its frames would keep the index alive
            except Exception as error:
                results.append(error)
        return results

    async def _run(
        self,
        request: ChannelRequest,
        prepared: ChannelRequest | Exception,
        index: Index | asyncio.Task[Index],
    ) -> ChannelResult:
        """Searches on the event loop if that is quick, and else in a thread."""
        if isinstance(index, asyncio.Task):
            if not index.done():
                raise RetryAlone
            index = index.result()
        key, lock = request.version.key, self.indexes.lock_of(index)
        if (needs_thread := index.is_large or lock.is_writing) and request.is_batched:
            raise RetryAlone
        if isinstance(prepared, Exception):
            raise prepared
        if not (needs_thread or request.is_heavy):
            result = self._search_index(prepared, index)
        else:
            await lock.begin_reading()
            threads = COMPUTING if request.is_heavy else SCORING
            thread = asyncio.create_task(threads.run(key.scope_id, self._search_index, prepared, index))
            thread.add_done_callback(lambda _: lock.end_reading())  # it runs on if the caller leaves
            result = await asyncio.shield(thread)
        self.indexes.count_again(key)
        return result

    async def _prepare(self, requests: list[ChannelRequest]) -> Sequence[ChannelRequest | Exception]:
        """The work that needs no index, and so overlaps with loading."""
        return requests

    @abstractmethod
    def _search_index(self, request: ChannelRequest, index: Index) -> ChannelResult: ...
