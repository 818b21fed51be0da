"""Keeping per-scope indexes warm, and bringing them up to a search's sequence number."""

import asyncio
import contextvars
import functools
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, NamedTuple
from weakref import WeakKeyDictionary

from cluster.channels.loading import (
    Index,
    IndexKey,
    IndexType,
    News,
    VectorTableRef,
    build,
    extend,
    read_news,
)
from cluster.concurrency.cache import Cache, Reserve
from cluster.concurrency.threads import COMPUTING, LOADING, READING
from cluster.store import ADDRESS, Moved, Shard, Store
from retrieval.index.timeline import Timeline

LARGEST_EXTENSION = 2000  # rows; for more, a build that drops their history is worth its time
# Within both, an extension takes a millisecond or two of the event loop. It may copy the whole index.
QUICK_NEWS_BYTES = 2**14
QUICK_INDEX_BYTES = 2**21
HISTORY_ALLOWANCE = 1000  # spans


class IndexVersion(NamedTuple):
    key: IndexKey
    seq: int
    vector_table: VectorTableRef = VectorTableRef()


@dataclass
class _Warm(Generic[Index]):
    index: Index | None = None
    first_seq: int = 0
    read_so_far: News | None = None
    vector_table: VectorTableRef = field(default_factory=VectorTableRef)
    closed_when_built: int = 0
    loading: asyncio.Lock = field(default_factory=asyncio.Lock)

    def covering(self, need: IndexVersion) -> Index | None:
        is_within = self.read_so_far and self.first_seq <= need.seq <= self.read_so_far.last_seq
        return self.index if is_within and need.vector_table.seq <= self.vector_table.seq else None

    def is_mostly_history(self, timeline: Timeline) -> bool:
        """Counted from the last build, which cannot drop every closed span."""
        return timeline.closed_spans > 2 * self.closed_when_built + timeline.open_spans + HISTORY_ALLOWANCE


def _is_quick_to_add(news: News, index: Index) -> bool:
    is_read = ADDRESS not in news.rows.column_names
    is_small = not index.is_large and index.nbytes <= QUICK_INDEX_BYTES
    return is_read and is_small and news.rows.nbytes <= QUICK_NEWS_BYTES


class WarmIndexes(Generic[Index]):
    """Used from one event loop. Other threads search or change an index one at a time, and it is slow meanwhile."""

    def __init__(self, store: Store, index_type: IndexType[Index], max_bytes: int) -> None:
        self._store = store
        self._index_type = index_type
        self.cache: Cache[_Warm[Index]] = Cache(max_bytes)
        self._loads: dict[IndexVersion, asyncio.Task[Index]] = {}
        self._locks: WeakKeyDictionary[Index, asyncio.Lock] = WeakKeyDictionary()

    def ready(self, need: IndexVersion) -> Index | None:
        return self.cache.get(need.key, _Warm).covering(need)

    def exclusive(self, index: Index) -> asyncio.Lock:
        """Held to change an index, or to search it in another thread."""
        if (lock := self._locks.get(index)) is None:
            lock = self._locks[index] = asyncio.Lock()
            index.is_in_a_thread = lock.locked
        return lock

    def start_loading(self, need: IndexVersion) -> asyncio.Task[Index]:
        """It goes on whether or not anyone still waits."""

        def ended(load: asyncio.Task[Index]) -> None:
            del self._loads[need]
            if not load.cancelled():
                load.exception()  # whoever asks again meets it again

        if need not in self._loads:
            self._loads[need] = asyncio.create_task(self.load(need), context=contextvars.Context())
            self._loads[need].add_done_callback(ended)
        return self._loads[need]

    async def load(self, need: IndexVersion) -> Index:
        key, seq, vector_table = need
        warm = self.cache.get(key, _Warm)
        async with warm.loading:
            if (index := warm.covering(need)) is not None:
                return index
            with suppress(Moved):
                index = await self._brought_up_to_date(warm, need)
            if index is None:
                read = functools.partial(self._build, need)
                built = await LOADING.run(key.scope_id, self._store.following, key.scope_id, read)
                index, news = built
                index.timeline.on_growth = functools.partial(self._count_again, key)
                warm.first_seq, warm.closed_when_built = seq, index.timeline.closed_spans
                warm.read_so_far, warm.vector_table = news.without_rows(), vector_table
            warm.index = index
            self.cache.put(key, warm, index.nbytes)
            return index

    def _build(self, need: IndexVersion, shard: Shard) -> tuple[Index, News]:
        with self.cache.reserving() as reserve:
            return build(self._index_type, *need, reserve, shard)

    def _count_again(self, key: IndexKey) -> None:
        if (warm := self.cache.peek(key)) and (index := warm.index):
            self.cache.put(key, warm, index.nbytes)

    async def _brought_up_to_date(self, warm: _Warm[Index], need: IndexVersion) -> Index | None:
        """None where building it again is quicker, or the only way."""
        (key, seq, vector_table), index, news = need, warm.index, warm.read_so_far
        if index is None or news is None or seq < warm.first_seq or warm.is_mostly_history(index.timeline):
            return None
        vector_table = vector_table if vector_table.seq > warm.vector_table.seq else warm.vector_table
        takes_table = bool(vector_table.name) and vector_table != warm.vector_table
        if (takes_table and not index.is_large) or (warm.vector_table.name and not vector_table.name):
            return None
        if has_news := seq > news.last_seq:
            read = functools.partial(read_news, self._index_type, key, seq, news, takes_table)
            news = await READING.run(key.scope_id, self._store.following, key.scope_id, read)
            if news.voids_unknown_rows or (len(news.rows) > LARGEST_EXTENSION and not index.is_large):
                return None

        def change(reserve: Reserve) -> None:
            if has_news:
                extend(self._index_type, index, key, news, vector_table, reserve)
            if takes_table:
                self._index_type.rely_on(index, key, vector_table)

        def change_at_length() -> None:
            with self.cache.reserving() as reserve:
                change(reserve)

        async with self.exclusive(index):
            try:
                if has_news and not takes_table and _is_quick_to_add(news, index):
                    change(lambda _: None)
                else:
                    await COMPUTING.run(key.scope_id, change_at_length)
            except BaseException:
                warm.index = None  # it is half changed
                raise
        warm.first_seq = max(warm.first_seq, vector_table.seq if vector_table.name else 0)
        warm.read_so_far, warm.vector_table = news.without_rows(), vector_table
        return index
