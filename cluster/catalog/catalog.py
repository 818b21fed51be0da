"""One scope's record and newest revisions, which searches fetch from and writes are checked against."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from cluster.catalog.floors import Floor, Floors
from cluster.catalog.heads import Head, Heads, ResidentHeads, StoredHeads, are_large
from cluster.catalog.memory_table import MemoryTable
from cluster.concurrency.threads import COMPUTING, READING
from cluster.store import BEGINNING, LogEnd, ScopeLog
from cluster.store.entries import bodies, of_kind
from cluster.store.erasures import last_wipe
from cluster.store.handover import RecentWrites
from cluster.store.tombstones import tombstones_among
from retrieval.filters.fields import MOST_COLUMNS
from schemas.api.where import FieldPath
from schemas.errors import ScopefuseError, artifact_not_found
from schemas.families import ATOMIC
from schemas.fields import clock
from schemas.storage.records import Artifact, ScopeRecord
from schemas.storage.tables import ARTIFACT_ENTRY, ERASURE_ENTRY, PASSAGES_ENTRY, SCOPE_ENTRY

ROWS_AT_ONCE = 16_384

Order = Callable[["Catalog", str], list[str]]
"""Gives the sorted keys of a family's heads."""


class Catalog:
    """A fold over the scope's log. It is changed under `lock`, and can be read without."""

    def __init__(self, scope_id: str, log: ScopeLog) -> None:
        self.scope_id = scope_id
        self.log = log
        self.cursor = BEGINNING
        self.heads: Heads[Any] = ResidentHeads()
        self.lock = threading.Lock()
        self.refreshing = asyncio.Lock()
        self.floors = Floors()
        self.recent_writes = RecentWrites()
        self._newest: tuple[int, ScopeRecord | None] = 0, None
        self._orders: dict[tuple[str, Order], tuple[int, list[str]]] = {}
        self._table: MemoryTable | None = None
        self._table_lock = threading.Lock()

    @property
    def seq(self) -> int:
        return self._newest[0]

    @property
    def record(self) -> ScopeRecord | None:
        return self._newest[1]

    @property
    def nbytes(self) -> int:
        return self.heads.nbytes + self.recent_writes.nbytes + (table.nbytes if (table := self._table) else 0)

    @property
    def incarnation(self) -> str:
        return self.pin()[1].incarnation

    def skip_to(self, end: LogEnd) -> bool:
        """Reach that end without reading, if only other scopes have been written to. Never blocks."""
        if self.lock.acquire(blocking=False):
            try:
                self.cursor = self.log.skip(self.cursor, end)
            finally:
                self.lock.release()
        return self.cursor.has_reached(*end)

    def stored_head(self, family: str, artifact_id: str) -> Artifact | None:
        """Even if it has expired. Blocks, in a huge scope."""
        head = self.heads.fetch(family, [artifact_id]).get(artifact_id)
        return None if head is None else head.artifact()

    def prefetch(self, family: str, ids: Iterable[str]) -> None:
        self.heads.fetch(family, ids)

    async def fetch(self, family: str, ids: Collection[str]) -> dict[str, Head]:
        """Those that exist and have not expired."""
        if isinstance(heads := self.heads, StoredHeads):
            return await READING.run(self.scope_id, lambda: _unexpired(heads.fetch(family, ids)))
        found = heads.fetch(family, ids)
        return await COMPUTING.run_if(are_large(found.values()), self.scope_id, _unexpired, found)

    async def require_head(self, family: str, artifact_id: str) -> Artifact:
        if (head := (await self.fetch(family, [artifact_id])).get(artifact_id)) is None:
            raise artifact_not_found(family, artifact_id)
        return head.artifact()

    def ordered(self, family: str, order: Order) -> list[str]:
        """Kept until the next write, for a listing's next page."""
        seq = self.seq
        known = self._orders.get((family, order))
        if known is None or known[0] != seq:
            known = self._orders[family, order] = seq, order(self, family)
        return known[1]

    @contextmanager
    def memory_table(self, fields: frozenset[FieldPath]) -> Iterator[MemoryTable]:
        """With columns for these fields, for one thread at a time. A field's first use decodes every memory."""
        with self._table_lock:
            table, heads = self._table, self.heads
            held = set(table.fields.columns) if table else set()
            if table is None or table.heads is not heads or not fields <= held:
                # Known to `apply` before the ids are read, so that it misses no write.
                table = self._table = MemoryTable(
                    heads, fields | held if len(fields | held) <= MOST_COLUMNS else fields
                )
                table.note(list(heads.ids(ATOMIC.name)))
            table.catch_up()
            yield table

    def pin(self) -> tuple[int, ScopeRecord]:
        """An existing scope's newest sequence number, and its record as of that number."""
        seq, record = self._newest
        if record is None:
            raise ScopefuseError("scope_not_found", "the scope has just been erased")
        return seq, record

    def head_count(self) -> int:
        return len(self.heads)

    def floor(self, family: str, artifact_id: str) -> Floor:
        record = self.record
        return self.floors.floor(family, artifact_id, record.incarnation if record else "")

    def apply(self, rows: pa.Table, heads: Heads[Any]) -> None:
        """Lay new rows over these heads. An erasure of the scope must be the first row, and come with empty heads."""
        record = self._record_after(rows)
        floors = Floors() if last_wipe(rows) else self.floors
        for start in range(0, len(rows), ROWS_AT_ONCE):
            piece = rows.slice(start, ROWS_AT_ONCE)
            changed: defaultdict[str, dict[str, object]] = defaultdict(dict)
            names = (piece[column].to_numpy().tolist() for column in ("entry", "family", "artifact_id"))
            for entry, family, artifact_id, head in zip(*names, heads.entries(piece), strict=True):
                if entry == ARTIFACT_ENTRY:
                    changed[family][artifact_id] = head
                elif entry == ERASURE_ENTRY and family:
                    changed[family][artifact_id] = None
                elif entry not in (SCOPE_ENTRY, ERASURE_ENTRY, PASSAGES_ENTRY):
                    raise ScopefuseError(
                        "internal_error", f"the scope holds a {entry!r} entry; upgrade scopefuse"
                    )
            for family, newer in changed.items():
                heads.change(family, newer)
            if table := self._table:
                table.note(changed.get(ATOMIC.name, ()))
            if tombstones := tombstones_among(piece):
                floors.note(tombstones)
                self.recent_writes.forget()  # they may hold what is erased
        self.heads, self.floors, self._orders = heads, floors, {}
        if (table := self._table) and (table.heads is not heads or table.is_mostly_waste):
            self._table = None
        # The number last: whoever pins it finds everything up to it.
        self._newest = rows["seq"][-1].as_py(), record

    def _record_after(self, rows: pa.Table) -> ScopeRecord | None:
        if not len(entries := of_kind(rows, SCOPE_ENTRY)):
            return None if last_wipe(rows) else self.record
        last = entries.slice(len(entries) - 1)
        (body,) = bodies(last if "body" in last.column_names else next(self.log.pieces(last, ["body"])))
        return ScopeRecord.decode(body)


def _unexpired(heads: dict[str, Head]) -> dict[str, Head]:
    now = clock()
    return {id_: head for id_, head in heads.items() if head.status().expiry > now}
