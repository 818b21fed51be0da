"""Keeping scopes' catalogs in memory, and as new as the store."""

import asyncio
import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.catalog.catalog import Catalog
from cluster.catalog.heads import Heads, ResidentHeads, StoredHeads
from cluster.catalog.history import history
from cluster.concurrency.cache import Cache, Reserve
from cluster.concurrency.coalescer import Coalescer
from cluster.concurrency.threads import LOADING, READING
from cluster.store import BEGINNING, Cursor, LogEnd, LogTable, StartAgain, Store, scope_hash
from cluster.store.erasures import last_wipe
from cluster.store.format_1 import with_memory_facts
from cluster.store.handover import SharedRead
from cluster.store.scope_log import READ_BYTES, WORKING_BYTES
from cluster.store.tombstones import with_erased_ids
from retrieval.index.sizes import deep_bytes
from schemas.errors import ScopefuseError, artifact_not_found, scope_not_found
from schemas.settings.root import Settings
from schemas.storage.records import Artifact
from schemas.storage.tables import ERASURE_ENTRY

BYTES_PER_LOADED_ROW = 300  # beside its body


class Catalogs:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self.cache: Cache[Any] = Cache(settings.cache_size)
        self._max_staleness = settings.max_staleness
        self._huge_rows = settings.huge_scope_rows
        self._end_requests: dict[LogTable, Coalescer[None, LogEnd]] = {}

    async def existing(self, scope_id: str) -> Catalog:
        if (catalog := await self.if_existing(scope_id)) is None:
            raise scope_not_found(scope_id)
        return catalog

    async def if_existing(self, scope_id: str, shared: SharedRead | None = None) -> Catalog | None:
        """The scope with every write that any process had acknowledged by now, or `max_staleness` ago."""
        catalog = self._cached(scope_id)
        table = catalog.log.table
        end = table.known_end(self._max_staleness) or await self._ask_for_end(table)
        if not (catalog.cursor.has_reached(*end) or catalog.skip_to(end)):
            async with catalog.refreshing:
                if not catalog.cursor.has_reached(*end):
                    threads = READING if table in catalog.cursor.positions else LOADING
                    await threads.run(scope_id, self.catch_up, catalog, end, shared)
        if catalog.record is None:
            return None
        if table.damaged_versions:
            await LOADING.run(scope_id, require_no_lost_erasure, self._store, scope_id, catalog.seq)
        return catalog

    def recent(self, scope_id: str, max_staleness: float = 0) -> Catalog:
        """Like `existing`, but it blocks, and the scope may be missing."""
        table = (catalog := self._cached(scope_id)).log.table
        return self.catch_up(catalog, table.known_end(max_staleness) or table.end())

    def catch_up(self, catalog: Catalog, end: LogEnd, shared: SharedRead | None = None) -> Catalog:
        """Bring it to that end of its log, or further. Blocks."""
        with catalog.lock:
            catalog.cursor = catalog.log.skip(catalog.cursor, end)
            if not catalog.cursor.has_reached(*end):
                with self.cache.reserving() as reserve:
                    catalog.log.follow(
                        catalog.cursor, functools.partial(self._read, catalog, end, shared, reserve)
                    )
                self.keep(catalog)
        return catalog

    def note_commit(self, catalog: Catalog, rows: pa.Table, before: LogEnd, after: LogEnd) -> None:
        """Spare the writer, and the indexes, from reading its rows back."""
        catalog.recent_writes.note(rows)
        with catalog.lock:
            is_next = catalog.cursor.has_reached(*before) and not catalog.cursor.has_reached(*after)
            if is_next and self._stays_resident(catalog.heads) and not last_wipe(rows):
                catalog.apply(rows, catalog.heads)
                catalog.cursor = catalog.cursor.advanced_to(*after, {catalog.scope_id: catalog.seq})
        self.keep(catalog)

    async def head(self, scope_id: str, family: str, artifact_id: str) -> Artifact:
        return await (await self.existing(scope_id)).require_head(family, artifact_id)

    async def revision(self, scope_id: str, family: str, artifact_id: str, number: int) -> Artifact:
        head = await self.head(scope_id, family, artifact_id)
        if number > head.revision:
            message = f"{family} {artifact_id!r} has no revision {number}; its newest is {head.revision}"
            raise ScopefuseError("artifact_not_found", message)
        if number == head.revision:
            return head
        found = await READING.run(scope_id, history, self._store, scope_id, family, [(artifact_id, number)])
        if (artifact_id, number) not in found:  # it has just been erased
            raise artifact_not_found(family, artifact_id)
        return found[artifact_id, number].artifact()

    def _cached(self, scope_id: str) -> Catalog:
        catalog: Catalog = self.cache.get(scope_id, lambda: Catalog(scope_id, self._store.log(scope_id)))
        return catalog

    def _ask_for_end(self, table: LogTable) -> asyncio.Future[LogEnd]:
        """All who wait for one table share the next request to the store."""

        async def ask(waiting: list[None]) -> list[LogEnd]:
            return [await asyncio.to_thread(table.end)] * len(waiting)

        if table not in self._end_requests:
            self._end_requests[table] = Coalescer(ask, lanes=1)
        return self._end_requests[table].submit(None)

    def keep(self, catalog: Catalog) -> None:
        """Caches it at its present size. A missing scope takes no room from one that exists."""
        if (record := catalog.record) is None:
            self.cache.discard(catalog.scope_id)
        else:
            rest = deep_bytes(record.description) + deep_bytes(catalog.floors)
            self.cache.put(catalog.scope_id, catalog, catalog.nbytes + rest)

    def _stays_resident(self, heads: Heads[Any], new_rows: int = 0) -> bool:
        return isinstance(heads, ResidentHeads) and max(len(heads), new_rows) < self._huge_rows

    def _read(
        self, catalog: Catalog, end: LogEnd, shared: SharedRead | None, reserve: Reserve, cursor: Cursor
    ) -> None:
        heads = ResidentHeads() if cursor is BEGINNING else catalog.heads
        is_stored = isinstance(heads, StoredHeads)
        large_columns = [] if is_stored else ["body"]
        spare_columns = shared.columns if shared and cursor is BEGINNING else ()
        changes = catalog.log.changes(
            cursor,
            ["state", "revision"],
            large_columns,
            end,
            with_relocated=is_stored,
            spare_columns=spare_columns,
        )
        rows = changes.rows
        if cursor is BEGINNING:
            heads = heads if len(rows) < self._huge_rows else StoredHeads(catalog.scope_id, catalog.log)
            if wiped_at := last_wipe(rows):
                rows = rows.filter(pc.field("seq") >= wiped_at)
        elif is_stored or self._stays_resident(heads, len(rows)):
            rows = with_erased_ids(rows, heads.ids)
        else:
            raise StartAgain
        if isinstance(heads, StoredHeads):
            heads.relocate(changes.relocated)
            reserve(len(rows) * BYTES_PER_LOADED_ROW)
        elif len(rows):
            rows = with_memory_facts(catalog.log, _with_bodies(catalog, rows, reserve))
        if len(rows):
            catalog.apply(rows, heads)
            if shared and spare_columns and spare_columns[0] in rows.column_names:
                shared.rows = rows
        catalog.cursor = changes.cursor


def require_no_lost_erasure(store: Store, scope_id: str, seq: int) -> None:
    """For a scope that is read up to that number, from the version before a damaged one."""
    tombstones, _, _ = store.tombstones.read(hashes=[scope_hash(scope_id)])
    if any(tombstone.seq > seq for tombstone in tombstones):
        message = "an erasure in this scope lies in a damaged version of its table; run `scopefuse compact`"
        raise ScopefuseError("store_unavailable", message)


def _with_bodies(catalog: Catalog, rows: pa.Table, reserve: Reserve) -> pa.Table:
    """Each takes its room twice: as it is read, and as it is copied."""
    if "body" in rows.column_names:
        reserve(2 * rows.nbytes if rows.nbytes > READ_BYTES else 0)
        return rows
    pieces = []
    reserve(nbytes := WORKING_BYTES)
    for piece in catalog.log.pieces(_without_replaced(rows), ["body"]):
        pieces.append(piece)
        reserve(nbytes := nbytes + 2 * piece.nbytes + len(piece) * BYTES_PER_LOADED_ROW)
    return pa.concat_tables(pieces)


def _without_replaced(rows: pa.Table) -> pa.Table:
    """Keeps the erasures, and of other entries the last for each artifact and for the scope."""
    names = pc.binary_join_element_wise(rows["entry"], rows["family"], rows["artifact_id"], " ")
    numbers = names.combine_chunks().dictionary_encode().indices.to_numpy()
    kept = pc.equal(rows["entry"], ERASURE_ENTRY).to_numpy()
    kept[len(rows) - 1 - np.unique(numbers[::-1], return_index=True)[1]] = True
    return rows.filter(kept)
