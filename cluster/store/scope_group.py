"""Following some scopes of one shard by their rows' keys alone, which is all that a bulk job needs."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.store.erasures import Erasures, has_nameless_erasure, of_scopes
from cluster.store.shard import ROW_KEY, START, Moved, Position, Shard, has_hash, scope_hash, scope_row
from cluster.store.table import ADDRESS, Snapshot, scan
from schemas.storage import tables
from schemas.storage.records import ScopeRecord

COLUMNS = [*ROW_KEY, "entry", "revision", "state", "analyzer", "model"]
NO_KEYS = pa.schema([*map(tables.SHARD.field, COLUMNS), (ADDRESS, pa.uint64())]).empty_table()

Changes = tuple[pa.Table, Mapping[str, ScopeRecord]]
"""Rows whose `seq` is still to be set, and new records by scope."""


class ScopeGroup:
    """For one thread. It raises `Moved` once one of its scopes has left the shard."""

    def __init__(self, shard: Shard, scope_ids: Collection[str]) -> None:
        self.scope_ids = frozenset(scope_ids)
        self.records: dict[str, ScopeRecord] = {}
        """Of the scopes that exist."""
        self._shard = shard
        self._hashes = frozenset(map(scope_hash, scope_ids))
        self.seqs = dict.fromkeys(scope_ids, 0)
        self._position = START
        self._news: list[pa.Table] = []
        self._erasures = Erasures()
        self._missed_an_erasure = False

    def take_news(self) -> pa.Table:
        """The keys of the rows that others wrote since the last call, oldest first, less the erased ones."""
        self._catch_up()
        news, self._news = pa.concat_tables([NO_KEYS, *self._news]), []
        return news.filter(~self._erasures.void(news))

    def surviving(self, keys: pa.Table) -> NDArray[np.bool_]:
        """Which of these rows have not been erased, as far as the news taken so far tell."""
        alive = ~self._erasures.void(keys)
        if self._missed_an_erasure:
            alive &= np.asarray(self._shard.fill(keys, ["entry"])["entry"].is_valid(), np.bool_)
        return alive

    def bodies(self, keys: pa.Table) -> pa.Array:
        """Null for a row that an erasure has taken."""
        return self._shard.fill(keys, ["body"])["body"].combine_chunks().cast(pa.large_binary())

    def commit(self, decide: Callable[[pa.Table], Changes]) -> None:
        """Give each changed scope its next number. `decide` gets the news, and runs again after a lost race."""
        self._catch_up()  # before the turn, for which other writers wait

        def attempt() -> None:
            snapshot = self._shard.latest()
            rows, records = decide(self.take_news())
            if changed := {*rows["scope_id"].unique().to_pylist(), *records}:
                entries = [scope_row(scope_id, 0, record) for scope_id, record in records.items()]
                rows = pa.concat_tables([pa.Table.from_pylist(entries, tables.SHARD), rows])
                numbered = rows.set_column(1, rows.field("seq"), pc.add(by_scope(rows, self.seqs), 1))
                self._position = Position.of(self._shard.append(numbered, snapshot))
                self.seqs.update((scope_id, self.seqs[scope_id] + 1) for scope_id in changed)
                self.records.update(records)
            else:
                self._shard.make_durable(self._shard.latest())

        self._shard.committing(attempt, insists=True)

    def _catch_up(self) -> None:
        if (snapshot := self._shard.latest()).version > self._position.version:
            self._shard.reading(snapshot, self._read)

    def _read(self, snapshot: Snapshot) -> None:
        if not self._hashes.isdisjoint(self._shard.moved(snapshot)):
            raise Moved
        pieces = scan(snapshot, NO_KEYS.column_names, has_hash(self._hashes), self._position.fragment)
        keys = pa.concat_tables([NO_KEYS, *(of_scopes(rows, self.scope_ids) for rows in pieces)])
        # A compaction brings old rows again.
        keys = keys.filter(pc.greater(keys["seq"], by_scope(keys, self.seqs))).sort_by("seq")
        if len(keys):
            self._erasures.note(keys)
            self._missed_an_erasure |= self._position is not START and has_nameless_erasure(keys)
            entries = last_of_each(keys.filter(pc.equal(keys["family"], "")), ["scope_id"])
            for scope_id in entries["scope_id"].to_pylist():
                self.records.pop(scope_id, None)
            entries = entries.filter(pc.equal(entries["entry"], tables.SCOPE_ENTRY))
            bodies = zip(entries["scope_id"].to_pylist(), self.bodies(entries).to_pylist(), strict=True)
            self.records.update((scope_id, ScopeRecord.decode(body)) for scope_id, body in bodies if body)
            last = last_of_each(keys, ["scope_id"])
            self.seqs.update(zip(last["scope_id"].to_pylist(), last["seq"].to_pylist(), strict=True))
            self._news.append(keys)
        self._position = Position.of(snapshot)


def by_scope(rows: pa.Table, numbers: Mapping[str, int]) -> pa.Array:
    """Each row's scope's number."""
    places = pc.index_in(rows["scope_id"], pa.array(list(numbers), pa.string()))
    return pa.array(list(numbers.values()), pa.int64()).take(places)


def last_of_each(rows: pa.Table, columns: list[str]) -> pa.Table:
    """Of the rows that are equal in the columns, the last. They keep their order."""
    numbered = rows.select(columns).append_column("place", pa.array(np.arange(len(rows))))
    places = numbered.group_by(columns, use_threads=False).aggregate([("place", "max")])["place_max"]
    return rows.take(np.sort(places.to_numpy()))


def heads_among(keys: pa.Table) -> pa.Table:
    written = keys.filter(pc.equal(keys["entry"], tables.ARTIFACT_ENTRY))
    return last_of_each(written, ["scope_id", "family", "artifact_id"])
