"""Keeping scopes' catalogs warm, and as new as the store."""

import asyncio
import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.catalog.catalog import Catalog
from cluster.catalog.heads import Heads, ResidentHeads, StoredHeads, bodies
from cluster.catalog.history import history
from cluster.concurrency.cache import Cache, Reserve
from cluster.concurrency.coalescer import Coalescer
from cluster.concurrency.threads import LOADING, READING
from cluster.store import ADDRESS, START, Moved, Position, Shard, Snapshot, Store, scope_hash
from cluster.store.erasures import has_nameless_erasure, last_wipe
from cluster.store.pieces import READ_BYTES, WORKING_BYTES, fits_one_read, in_pieces
from retrieval.index.sizes import deep_bytes
from schemas.errors import ScopefuseError, artifact_not_found, scope_not_found
from schemas.settings.root import Settings
from schemas.storage.records import Artifact, ScopeRecord
from schemas.storage.tables import ARTIFACT_ENTRY, ERASURE_ENTRY, SCOPE_ENTRY

BYTES_PER_LOADED_ROW = 300  # beside its body


class Catalogs:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self.cache: Cache[Any] = Cache(settings.cache_size)
        self._max_staleness = settings.max_staleness
        self._huge_rows = settings.huge_scope_rows
        self._checks: dict[Shard, Coalescer[None, Snapshot]] = {}

    async def existing(self, scope_id: str) -> Catalog:
        """The scope with every write that was acknowledged before this call, by any process."""
        catalog: Catalog = self.cache.get(scope_id, Catalog)
        shard = self._store.shard_of(scope_id)
        snapshot = shard.last_seen
        if snapshot is None or not shard.is_surely_latest(snapshot.version, self._max_staleness):
            snapshot = await self._check(shard)
        if not (catalog.has_reached(shard, snapshot) or _skip_to(catalog, scope_id, shard, snapshot)):

            def catch_up(now: Shard) -> None:
                self._catch_up(scope_id, catalog, now, snapshot if now is shard else now.latest())

            async with catalog.refreshing:
                if not catalog.has_reached(shard, snapshot):
                    threads = READING if catalog.shard is shard else LOADING
                    await threads.run(scope_id, self._store.following, scope_id, catch_up)
        if catalog.record is None:
            raise scope_not_found(scope_id)
        if shard.damaged_versions:
            await LOADING.run(scope_id, require_no_lost_erasure, self._store, scope_id, catalog.seq)
        return catalog

    def _check(self, shard: Shard) -> asyncio.Future[Snapshot]:
        """All who wait for one shard share the next request to the store."""

        async def latest(waiting: list[None]) -> list[Snapshot]:
            return [await asyncio.to_thread(shard.latest)] * len(waiting)

        if shard not in self._checks:
            self._checks[shard] = Coalescer(latest, lanes=1)
        return self._checks[shard].submit(None)

    def at_least(self, scope_id: str, shard: Shard, snapshot: Snapshot) -> Catalog:
        """The scope as of the snapshot or later. Blocks."""
        catalog: Catalog = self.cache.get(scope_id, Catalog)
        self._catch_up(scope_id, catalog, shard, snapshot)
        return catalog

    def note_commit(
        self, scope_id: str, catalog: Catalog, rows: pa.Table, shard: Shard, before: Snapshot, after: Snapshot
    ) -> None:
        """Spare the writer from reading its own rows back."""
        with catalog.lock:
            is_next = catalog.shard is shard and catalog.position.version == before.version
            if is_next and self._stays_resident(catalog.heads) and not last_wipe(rows):
                catalog.advance(rows, bodies(_scope_entries(rows)), catalog.heads)
                catalog.position = Position.of(after)
        self._keep(scope_id, catalog)

    def _keep(self, scope_id: str, catalog: Catalog) -> None:
        """A missing scope takes no room from one that exists."""
        if (record := catalog.record) is None:
            self.cache.discard(scope_id)
        else:
            rest = deep_bytes(record.description) + deep_bytes(catalog.erased)
            self.cache.put(scope_id, catalog, catalog.heads.nbytes + rest)

    def _stays_resident(self, heads: Heads[Any], more: int = 0) -> bool:
        return isinstance(heads, ResidentHeads) and max(len(heads), more) < self._huge_rows

    def _catch_up(self, scope_id: str, catalog: Catalog, shard: Shard, snapshot: Snapshot) -> None:
        with catalog.lock:
            if self._store.shard_of(scope_id) is not shard:
                raise Moved
            if catalog.has_reached(shard, snapshot):
                return
            with self.cache.reserving() as reserve:
                if not (catalog.shard is shard and self._follow(scope_id, catalog, shard, snapshot, reserve)):
                    self._load(scope_id, catalog, shard, snapshot, reserve)
            catalog.position = Position.of(snapshot)
            catalog.shard = shard  # last, or the position would count in the wrong table
            self._keep(scope_id, catalog)

    def _follow(
        self, scope_id: str, catalog: Catalog, shard: Shard, snapshot: Snapshot, reserve: Reserve
    ) -> bool:
        """False if the news call for loading the scope again."""
        heads, seq = catalog.heads, catalog.seq
        if isinstance(heads, StoredHeads):
            rows = shard.read(snapshot, scope_id, heads.columns, catalog.position)
            if rows is not None:
                heads.follow_merges(
                    rows.filter((pc.field("seq") <= seq) & (pc.field("entry") == ARTIFACT_ENTRY))
                )
                rows = rows.filter(pc.greater(rows["seq"], seq))
        elif not self._stays_resident(heads, shard.count(snapshot, scope_id, catalog.position)):
            return False
        else:
            columns = _columns_to_read(heads, shard, snapshot, scope_id, catalog.position)
            rows = shard.read(snapshot, scope_id, columns, catalog.position, seq)
        if rows is not None and len(rows):
            if last_wipe(rows) or has_nameless_erasure(rows):
                return False
            _advance(catalog, shard, rows, heads, reserve)
        return True

    def _load(
        self, scope_id: str, catalog: Catalog, shard: Shard, snapshot: Snapshot, reserve: Reserve
    ) -> None:
        is_huge = shard.count(snapshot, scope_id) >= self._huge_rows
        heads: Heads[Any] = StoredHeads(self._store, shard, scope_id) if is_huge else ResidentHeads()
        columns = _columns_to_read(heads, shard, snapshot, scope_id, START)
        if (rows := shard.read(snapshot, scope_id, columns)) is not None:
            if wiped_at := last_wipe(rows):
                rows = rows.filter(pc.field("seq") >= wiped_at)
            _advance(catalog, shard, rows, heads, reserve)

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


def require_no_lost_erasure(store: Store, scope_id: str, seq: int) -> None:
    """For a scope that is read up to that number, from the version before a damaged one."""
    tombstones, _, _ = store.tombstones.read(hashes=[scope_hash(scope_id)])
    if any(tombstone.seq > seq for tombstone in tombstones):
        message = "an erasure in this scope lies in a damaged version of its table; run `scopefuse compact`"
        raise ScopefuseError("store_unavailable", message)


def records_by_seq(store: Store, scope_id: str) -> dict[int, ScopeRecord]:
    """Every record that the scope has had, without its description. A catalog holds only the newest. Blocks."""

    def read(shard: Shard) -> dict[int, ScopeRecord]:
        keys = shard.read(shard.latest(), scope_id, ("family", "artifact_id", ADDRESS))
        return {
            seq: dataclasses.replace(ScopeRecord.decode(body), description={})
            for rows in (() if keys is None else in_pieces(shard, _scope_entries(keys), ["body"]))
            for seq, body in zip(rows["seq"].to_pylist(), _records(shard, rows), strict=True)
        }

    return store.following(scope_id, read)


def _skip_to(catalog: Catalog, scope_id: str, shard: Shard, snapshot: Snapshot) -> bool:
    """Without a thread, if only its shard-mates have been written to."""
    if not catalog.lock.acquire(blocking=False):
        return False
    try:
        if catalog.shard is shard and shard.surely_lacks_news(snapshot, scope_id, catalog.position):
            catalog.position = max(catalog.position, Position.of(snapshot))
        return catalog.has_reached(shard, snapshot)
    finally:
        catalog.lock.release()


def _columns_to_read(
    heads: Heads[Any], shard: Shard, snapshot: Snapshot, scope_id: str, after: Position
) -> list[str]:
    """Large bodies are left to `_advance`."""
    if "body" not in heads.columns or fits_one_read(shard, snapshot, scope_id, after):
        return list(heads.columns)
    return [ADDRESS if name == "body" else name for name in heads.columns]


def _advance(catalog: Catalog, shard: Shard, rows: pa.Table, heads: Heads[Any], reserve: Reserve) -> None:
    if "body" not in heads.columns:
        are_records = pc.equal(rows["entry"], SCOPE_ENTRY).to_numpy()
        are_records[are_records.nonzero()[0][-1:]] = False
        rows = rows.filter(~are_records)  # only the last is read
        reserve(len(rows) * BYTES_PER_LOADED_ROW)
    elif "body" not in rows.column_names:
        pieces = []
        reserve(nbytes := WORKING_BYTES)
        for piece in in_pieces(shard, _without_replaced(rows), ["body"]):
            pieces.append(piece)
            reserve(
                nbytes := nbytes + 2 * piece.nbytes + len(piece) * BYTES_PER_LOADED_ROW
            )  # read, and copied
        rows = pa.concat_tables(pieces)
    elif rows.nbytes > READ_BYTES:
        reserve(2 * rows.nbytes)
    catalog.advance(rows, _records(shard, rows), heads)


def _without_replaced(rows: pa.Table) -> pa.Table:
    """Keeps the erasures, and of other entries the last for each artifact and for the scope."""
    names = pc.binary_join_element_wise(rows["entry"], rows["family"], rows["artifact_id"], " ")
    numbers = names.combine_chunks().dictionary_encode().indices.to_numpy()
    kept = pc.equal(rows["entry"], ERASURE_ENTRY).to_numpy()
    kept[len(rows) - 1 - np.unique(numbers[::-1], return_index=True)[1]] = True
    return rows.filter(kept)


def _scope_entries(rows: pa.Table) -> pa.Table:
    return rows.filter(pc.equal(rows["entry"], SCOPE_ENTRY))


def _records(shard: Shard, rows: pa.Table) -> list[bytes]:
    entries = _scope_entries(rows)
    records = bodies(entries if "body" in entries.column_names else shard.fill(entries, ["body"]))
    if not all(records):  # a purge came between
        raise Moved
    return records
