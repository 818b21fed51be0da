"""Keeping per-scope indexes in memory, and bringing them up to a search's sequence number."""

import asyncio
import contextvars
import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, NamedTuple
from weakref import WeakKeyDictionary

import pyarrow as pa

from cluster.channels.loading import Index, IndexKey, IndexLoader, IndexType, VectorTableRef, are_keys_only
from cluster.concurrency.allocator import note_decoded
from cluster.concurrency.cache import Cache, Reserve
from cluster.concurrency.shared_lock import SharedLock
from cluster.concurrency.threads import COMPUTING, LOADING, READING
from cluster.store import BEGINNING, NO_ROWS, Cursor, StartAgain, Store
from cluster.store.handover import HandedRows
from retrieval.filters.fields import MOST_COLUMNS
from retrieval.index.timeline import Timeline
from schemas.api.where import FieldPath

LARGEST_EXTENSION = 2000  # rows; for more, a build that drops their history is worth its time
# Within these, an extension takes a millisecond or two of the event loop. It may copy the whole index.
QUICK_ROWS_BYTES = 2**14
QUICK_INDEX_BYTES = 2**22
QUICK_COLUMNS = 8
HISTORY_ALLOWANCE = 1000  # spans


class IndexVersion(NamedTuple):
    """An index as of one sequence number."""

    key: IndexKey
    seq: int
    vector_table: VectorTableRef = VectorTableRef()
    fields: frozenset[FieldPath] = frozenset()
    """Those that it must be able to filter by."""


@dataclass
class _CachedIndex(Generic[Index]):
    index: Index | None = None
    first_seq: int = 0
    cursor: Cursor = BEGINNING
    vector_table: VectorTableRef = field(default_factory=VectorTableRef)
    fields: frozenset[FieldPath] = frozenset()
    closed_when_built: int = 0
    view_bytes: int = 0  # as they were last counted
    loading: asyncio.Lock = field(default_factory=asyncio.Lock)

    def covering(self, version: IndexVersion) -> Index | None:
        is_within = self.first_seq <= version.seq <= self.cursor.seqs.get(version.key.scope_id, 0)
        has_all = version.vector_table.seq <= self.vector_table.seq and version.fields <= self.fields
        return self.index if is_within and has_all else None

    def is_mostly_history(self, timeline: Timeline) -> bool:
        """Counted from the last build, which cannot drop every closed span."""
        return timeline.closed_spans > 2 * self.closed_when_built + timeline.open_spans + HISTORY_ALLOWANCE


def _is_quick_to_add(rows: pa.Table, index: Index) -> bool:
    is_small = not index.is_large and index.nbytes <= QUICK_INDEX_BYTES
    is_small &= len(index.timeline.fields.columns) <= QUICK_COLUMNS
    return is_small and not are_keys_only(rows) and rows.get_total_buffer_size() <= QUICK_ROWS_BYTES


class WarmIndexes(Generic[Index]):
    """Used from one event loop. Other threads search an index side by side, or one of them changes it."""

    def __init__(self, store: Store, index_type: IndexType[Index], max_bytes: int) -> None:
        self._store = store
        self._index_type = index_type
        self.cache: Cache[_CachedIndex[Index]] = Cache(max_bytes)
        self._loads: dict[IndexVersion, asyncio.Task[Index]] = {}
        self._locks: WeakKeyDictionary[Index, SharedLock] = WeakKeyDictionary()

    def ready(self, version: IndexVersion) -> Index | None:
        return self.cache.get(version.key, _CachedIndex).covering(version)

    def lock_of(self, index: Index) -> SharedLock:
        """Held to change an index, or to search it in another thread."""
        return self._locks.get(index) or self._locks.setdefault(index, SharedLock())

    def count_again(self, key: IndexKey) -> None:
        """After a search, which may have left something in the index."""
        cached = self.cache.peek(key)
        if cached and (index := cached.index) and (view_bytes := index.view_bytes) != cached.view_bytes:
            cached.view_bytes = view_bytes
            self.cache.put(key, cached, index.nbytes)

    def start_loading(self, version: IndexVersion, handed: Sequence[HandedRows] = ()) -> asyncio.Task[Index]:
        """It goes on whether or not anyone still waits. The handed rows may spare it a read."""

        def ended(load: asyncio.Task[Index]) -> None:
            del self._loads[version]
            if not load.cancelled():
                load.exception()  # whoever asks again meets it again

        if version not in self._loads:
            self._loads[version] = asyncio.create_task(
                self.load(version, handed), context=contextvars.Context()
            )
            self._loads[version].add_done_callback(ended)
        return self._loads[version]

    async def load(self, version: IndexVersion, handed: Sequence[HandedRows] = ()) -> Index:
        key = version.key
        cached = self.cache.get(key, _CachedIndex)
        async with cached.loading:
            if (index := cached.covering(version)) is not None:
                return index
            if len(fields := version.fields | cached.fields) <= MOST_COLUMNS:
                version = version._replace(fields=fields)
                with suppress(StartAgain):
                    index = await self._extended(cached, version, handed)
            if index is None:
                index, cached.cursor = await LOADING.run(key.scope_id, self._build, version, handed)
                cached.first_seq, cached.vector_table = version.seq, version.vector_table
                cached.closed_when_built = index.timeline.closed_spans
            cached.index, cached.fields, cached.view_bytes = index, version.fields, index.view_bytes
            self.cache.put(key, cached, index.nbytes)
            return index

    def _loader(
        self, key: IndexKey, vector_table: VectorTableRef, fields: frozenset[FieldPath]
    ) -> IndexLoader[Index]:
        return IndexLoader(self._index_type, key, self._store.log(key.scope_id), vector_table, fields)

    def _build(self, version: IndexVersion, handed: Sequence[HandedRows]) -> tuple[Index, Cursor]:
        loader = self._loader(version.key, version.vector_table, version.fields)
        with self.cache.reserving() as reserve:
            return loader.log.follow(BEGINNING, functools.partial(loader.build, version.seq, handed, reserve))

    async def _extended(
        self, cached: _CachedIndex[Index], version: IndexVersion, handed: Sequence[HandedRows]
    ) -> Index | None:
        """None where building it again is quicker, or the only way."""
        (key, seq, table, fields), index, cursor = version, cached.index, cached.cursor
        if index is None or seq < cached.first_seq or cached.is_mostly_history(index.timeline):
            return None
        table = table if table.seq > cached.vector_table.seq else cached.vector_table
        takes_table = bool(table.name) and table != cached.vector_table
        if (takes_table and not index.is_large) or (cached.vector_table.name and not table.name):
            return None
        loader, rows = self._loader(key, table, cached.fields), NO_ROWS
        is_behind = seq > cursor.seqs[key.scope_id]
        if is_behind and not takes_table and (given := loader.take(cursor, handed)):
            rows, cursor = given
        elif is_behind:
            held_ids = index.timeline.artifact_ids
            rows, cursor = await READING.run(key.scope_id, loader.read, cursor, seq, takes_table, held_ids)
            if len(rows) > LARGEST_EXTENSION and not index.is_large:
                return None

        def change(reserve: Reserve) -> None:
            loader.extend(index, rows, reserve)
            if takes_table:
                self._index_type.attach_table(index, key, table)

        def change_at_length() -> None:
            with self.cache.reserving() as reserve:
                change(reserve)

        async with self.lock_of(index).writing():
            try:
                if is_behind and not takes_table and _is_quick_to_add(rows, index):
                    change(lambda _: None)
                else:
                    await COMPUTING.run(key.scope_id, change_at_length)
            except BaseException:
                cached.index = None  # it is half changed
                raise
        cached.first_seq = max(cached.first_seq, table.seq if table.name else 0)
        cached.cursor, cached.vector_table = cursor, table
        if lacking := fields - cached.fields:
            added = await LOADING.run(key.scope_id, self._loader(key, table, lacking).read_fields, index)
            index.timeline.fields.columns = index.timeline.fields.columns | added.columns
            note_decoded(index.timeline.span_count)
        return index
