"""Warm copies of scopes' records and heads, which searches fetch from and writes are checked against."""

import asyncio
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cluster.cache import Cache, in_loading_thread
from cluster.heads import Head
from cluster.store import START, Position, Snapshot, Store
from cluster.store.erasures import Erasures, has_nameless_erasure
from schemas.errors import ScopefuseError, artifact_not_found, scope_not_found
from schemas.records import Artifact, ScopeRecord
from schemas.tables import ARTIFACT_ENTRY, ERASURE_ENTRY, PASSAGES_ENTRY, SCOPE_ENTRY

COLUMNS = ("family", "artifact_id", "body")


class Catalog:
    """One scope. It is advanced under `lock` and can be read without."""

    def __init__(self) -> None:
        self.position = START
        self.nbytes = 0
        self.checked_at = -math.inf
        self.lock = threading.Lock()
        self.refreshing = asyncio.Lock()
        self.erased: dict[tuple[str, str], int] = {}
        """The numbers at which artifacts were erased, until their rows are purged."""
        self._heads: dict[str, dict[str, Head]] = {}
        self._newest: tuple[int, ScopeRecord | None] = 0, None
        self._records: list[tuple[int, ScopeRecord]] = []
        self._orders: dict[tuple[str, object], tuple[int, list[str]]] = {}

    @property
    def seq(self) -> int:
        return self._newest[0]

    @property
    def record(self) -> ScopeRecord | None:
        return self._newest[1]

    @property
    def incarnation(self) -> str:
        return self.pin()[1].incarnation

    def head(self, family: str, artifact_id: str) -> Artifact | None:
        head = self.heads(family).get(artifact_id)
        return None if head is None else head.artifact()

    def require_head(self, family: str, artifact_id: str) -> Artifact:
        if (head := self.head(family, artifact_id)) is None:
            raise artifact_not_found(family, artifact_id)
        return head

    def heads(self, family: str) -> Mapping[str, Head]:
        return self._heads.get(family, {})

    def ordered(self, family: str, place_of: Callable[[str, Head], str]) -> list[str]:
        """The places of the family's heads, sorted. Kept until the next write, for a listing's next page."""
        seq = self.seq
        known = self._orders.get((family, place_of))
        if known is None or known[0] != seq:
            heads = self._heads.get(family, {}).copy()  # in one step, since a write may be adding to them
            known = self._orders[family, place_of] = seq, sorted(map(place_of, heads, heads.values()))
        return known[1]

    def pin(self) -> tuple[int, ScopeRecord]:
        """An existing scope's newest sequence number, and its record as of that number."""
        seq, record = self._newest
        if record is None:
            raise ScopefuseError("scope_not_found", "the scope has just been erased")
        return seq, record

    def record_at(self, seq: int) -> ScopeRecord:
        return next(record for since, record in reversed(self._records) if since <= seq)

    def head_count(self) -> int:
        return sum(map(len, self._heads.values()))

    def advance(self, rows: pa.Table | None, position: Position, anew: bool = False) -> None:
        if rows is not None:
            self._apply(rows, anew)
        self.position = position

    def _apply(self, rows: pa.Table, anew: bool) -> None:
        record = self.record
        changed: defaultdict[str, dict[str, Head | None]] = defaultdict(dict)
        names = (rows[column].to_pylist() for column in ("seq", "entry", "family", "artifact_id"))
        for seq, entry, family, artifact_id, body in zip(*names, _bodies(rows), strict=True):
            if entry == ARTIFACT_ENTRY:
                changed[family][artifact_id] = Head(body)
            elif entry == SCOPE_ENTRY:
                record = ScopeRecord.decode(body)
                self._records.append((seq, record))
            elif entry == ERASURE_ENTRY and family:
                changed[family][artifact_id], self.erased[family, artifact_id] = None, seq
            elif entry == ERASURE_ENTRY:
                changed.clear()
                record, anew = None, True
            elif entry != PASSAGES_ENTRY:
                raise ScopefuseError(
                    "internal_error", f"the scope holds a {entry!r} entry; upgrade scopefuse"
                )
        by_family, nbytes = ({}, 0) if anew else (self._heads, self.nbytes)
        for family, newer in changed.items():
            heads = by_family.setdefault(family, {})
            nbytes -= sum(heads[artifact_id].nbytes for artifact_id in newer if artifact_id in heads)
            heads.update(written := {artifact_id: head for artifact_id, head in newer.items() if head})
            nbytes += sum(head.nbytes for head in written.values())
            for artifact_id in newer.keys() - written.keys():
                heads.pop(artifact_id, None)
        self._heads, self.nbytes = by_family, nbytes
        # The number last: whoever pins it finds everything up to it.
        self._newest = rows["seq"][-1].as_py(), record


def _bodies(rows: pa.Table) -> list[bytes]:
    bodies: list[bytes] = rows["body"].cast(pa.large_binary()).to_pylist()
    return bodies


class Catalogs:
    def __init__(self, store: Store, max_bytes: int, max_staleness: float) -> None:
        self._store = store
        self.cache: Cache[Any] = Cache(max_bytes)
        self._max_staleness = max_staleness

    async def existing(self, scope_id: str) -> Catalog:
        """The scope with every write that was acknowledged before this call, by any process."""
        catalog: Catalog = self.cache.get(scope_id, Catalog)
        shard = self._store.shard_of(scope_id)
        if not shard.is_surely_latest(catalog.position.version, self._max_staleness):
            asked_at = time.monotonic()
            async with catalog.refreshing:
                if catalog.checked_at <= asked_at:
                    checked_at = time.monotonic()
                    run = in_loading_thread if catalog.position is START else asyncio.to_thread
                    await run(lambda: self._catch_up(scope_id, catalog, shard.latest()))
                    catalog.checked_at = checked_at
        if catalog.record is None:
            raise scope_not_found(scope_id)
        return catalog

    def at_least(self, scope_id: str, snapshot: Snapshot) -> Catalog:
        """The scope as of the snapshot or later. Blocks."""
        catalog: Catalog = self.cache.get(scope_id, Catalog)
        self._catch_up(scope_id, catalog, snapshot)
        return catalog

    def note_commit(
        self, scope_id: str, catalog: Catalog, rows: pa.Table, before: Snapshot, after: Snapshot
    ) -> None:
        """Spare the writer from reading its own rows back."""
        with catalog.lock:
            if catalog.position.version == before.version:
                catalog.advance(rows, Position.of(after))
        self.cache.put(scope_id, catalog, catalog.nbytes)

    def _catch_up(self, scope_id: str, catalog: Catalog, snapshot: Snapshot) -> None:
        with catalog.lock:
            if catalog.position.version < snapshot.version:
                shard = self._store.shard_of(scope_id)
                rows = shard.read(snapshot, scope_id, COLUMNS, catalog.position, catalog.seq)
                if anew := bool(catalog.seq and rows is not None and has_nameless_erasure(rows)):
                    rows = shard.read(snapshot, scope_id, COLUMNS)
                catalog.advance(rows, Position.of(snapshot), anew)
                self.cache.put(scope_id, catalog, catalog.nbytes)

    async def head(self, scope_id: str, family: str, artifact_id: str) -> Artifact:
        return (await self.existing(scope_id)).require_head(family, artifact_id)

    async def revision(self, scope_id: str, family: str, artifact_id: str, number: int) -> Artifact:
        head = await self.head(scope_id, family, artifact_id)
        if number > head.revision:
            message = f"{family} {artifact_id!r} has no revision {number}; its newest is {head.revision}"
            raise ScopefuseError("artifact_not_found", message)
        if number == head.revision:
            return head
        history = await asyncio.to_thread(self.history, scope_id, family, [(artifact_id, number)])
        if (artifact_id, number) not in history:  # it has just been erased
            raise artifact_not_found(family, artifact_id)
        return history[artifact_id, number].artifact()

    def history(
        self, scope_id: str, family: str, wanted: list[tuple[str, int]]
    ) -> dict[tuple[str, int], Head]:
        """Revisions by id and number, each as it last stood. Blocks."""
        if not wanted:
            return {}
        ids, numbers = zip(*wanted, strict=True)
        only = (pc.field("family") == family) & pc.field("artifact_id").isin(set(ids))
        only &= (pc.field("revision") >= min(numbers)) & (pc.field("revision") <= max(numbers))
        only &= pc.field("entry") == ARTIFACT_ENTRY
        shard = self._store.shard_of(scope_id)
        rows = shard.read(shard.latest(), scope_id, ("family", "artifact_id", "revision", "body"), only=only)
        if rows is None:
            return {}
        (erasures := Erasures()).note(rows)
        rows = rows.filter(~erasures.void(rows)).filter(pc.field("entry") == ARTIFACT_ENTRY)
        keys = zip(rows["artifact_id"].to_pylist(), rows["revision"].to_pylist(), strict=True)
        return dict(zip(keys, map(Head, _bodies(rows)), strict=True))
