"""A bulk job's view of some scopes: their records, and the keys of their rows."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.store.cursor import BEGINNING
from cluster.store.entries import last_of_each, look_up, of_kind, scope_row
from cluster.store.erasures import Erasures
from cluster.store.log_table import LogEnd, LogTable
from cluster.store.scope_log import ScopeLog
from schemas.storage import tables
from schemas.storage.records import ScopeRecord

COLUMNS = ["revision", "state", "analyzer", "model"]

Decision = tuple[pa.Table, Mapping[str, ScopeRecord]]
"""Rows whose `seq` is still to be set, and new records by scope."""


class ScopeGroup:
    """For one thread. It needs at least one scope."""

    def __init__(self, table: LogTable, scope_ids: Collection[str]) -> None:
        self.scope_ids = frozenset(scope_ids)
        self.log = ScopeLog(table, scope_ids)
        self.records: dict[str, ScopeRecord] = {}
        """Only of the scopes that exist."""
        self._cursor = BEGINNING
        self._untaken: list[pa.Table] = []
        self._erasures = Erasures()
        self._missed_an_erasure = False

    @property
    def seqs(self) -> Mapping[str, int]:
        return self._cursor.seqs

    def take_changes(self, end: LogEnd | None = None) -> pa.Table:
        """The keys of the rows that others wrote since the last call, oldest first, less the erased ones."""
        self._catch_up(end)
        keys, self._untaken = pa.concat_tables(self._untaken), []
        return self._erasures.without_void(keys)

    def surviving(self, keys: pa.Table) -> NDArray[np.bool_]:
        """Which of these rows have not been erased, as far as the changes taken so far tell."""
        alive = ~self._erasures.void(keys)
        if self._missed_an_erasure:
            alive &= np.asarray(self.log.fill(keys, ["entry"])["entry"].is_valid(), np.bool_)
        return alive

    def bodies(self, keys: pa.Table) -> pa.Array:
        """Null for a row that has been purged."""
        return self.log.fill(keys, ["body"])["body"].combine_chunks().cast(pa.large_binary())

    def commit(self, decide: Callable[[pa.Table], Decision]) -> dict[str, ScopeRecord]:
        """Give each changed scope its next sequence number, and return the records that were written.

        `decide` gets the changes that others have made, and may run more than once.
        """
        self._catch_up(None)  # before other writers have to wait
        written: dict[str, ScopeRecord] = {}
        records: dict[str, ScopeRecord] = {}
        seqs: dict[str, int] = {}

        def numbered_rows(end: LogEnd, scope_ids: list[str]) -> pa.Table | None:
            nonlocal records, seqs
            rows, decided = decide(self.take_changes(end))
            records = {scope_id: decided[scope_id] for scope_id in scope_ids if scope_id in decided}
            entries = pa.Table.from_pylist([scope_row(id_, 0, r) for id_, r in records.items()], tables.SHARD)
            if len(scope_ids) < len(self.scope_ids):
                rows = rows.filter(pc.field("scope_id").isin(scope_ids))
            rows = pa.concat_tables([entries, rows])
            seqs = {scope_id: self.seqs[scope_id] + 1 for scope_id in rows["scope_id"].unique().to_pylist()}
            return rows.set_column(1, rows.field("seq"), look_up(rows["scope_id"], seqs)) if seqs else None

        def committed(_: LogEnd, end: LogEnd) -> None:
            if seqs:
                self._cursor = self._cursor.advanced_to(*end, seqs)
                self.records.update(records)
                written.update(records)

        self.log.append(numbered_rows, committed, takes_lock=True)
        return written

    def _catch_up(self, end: LogEnd | None) -> None:
        keys, cursor, _ = changes = self.log.changes(self._cursor, COLUMNS, end=end)
        if len(keys):
            self._erasures.note(keys)
            self._missed_an_erasure |= self._cursor is not BEGINNING and changes.voids_earlier_rows
            newest = last_of_each(keys.filter(pc.equal(keys["family"], "")), ["scope_id"])
            for scope_id in newest["scope_id"].to_pylist():
                self.records.pop(scope_id, None)
            entries = of_kind(newest, tables.SCOPE_ENTRY)
            bodies = zip(entries["scope_id"].to_pylist(), self.bodies(entries).to_pylist(), strict=True)
            self.records.update((scope_id, ScopeRecord.decode(body)) for scope_id, body in bodies if body)
        self._untaken.append(keys)
        self._cursor = cursor
