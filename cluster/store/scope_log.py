"""The one way to read and write given scopes. Moves, merges and cleaned versions end here."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.concurrency.allocator import note_freed
from cluster.failpoints import failpoint
from cluster.store.cursor import BEGINNING, Cursor, Position
from cluster.store.entries import NO_ROWS, ROW_KEY, scope_hash
from cluster.store.erasures import has_nameless_erasure, last_wipe, of_scopes
from cluster.store.log_table import IS_ERASURE, MANY_ROWS, LogEnd, LogTable
from cluster.store.table import Snapshot, Table
from schemas.errors import ScopefuseError

Result = TypeVar("Result")

ATTEMPTS = 4  # at a read that purges keep overtaking
READ_BYTES = 4 * 2**20
SENT_BYTES = 2**20  # more take longer to send to another process than to read there
WORKING_BYTES = 4 * READ_BYTES  # to decode a piece and take it apart
MOST_STORED_BYTES = 8 * READ_BYTES  # of a piece's rows, with the columns that are not read
FEWEST_ROWS = 16  # one read takes these, however large
MOST_IDS_IN_A_SCAN = 1000  # Lance is slow to plan with more
MOST_ROWS_UNSEEN = 2048  # compression can hide their size


class StartAgain(ScopefuseError):
    """What a reader holds cannot be brought up to date, so it must read from the beginning."""

    def __init__(self, *_: object) -> None:
        super().__init__("server_overloaded", "a scope's rows were moved while they were read; try again")


class Changes(NamedTuple):
    rows: pa.Table
    """Oldest first. Erasures are among them, and so are the rows that those void, until they are purged."""
    cursor: Cursor
    """Just past these rows."""
    relocated: pa.Table
    """If they were asked for: rows from before the old cursor that have got new addresses."""

    @property
    def voids_earlier_rows(self) -> bool:
        """Whether an erasure here has taken earlier rows without naming each."""
        return bool(last_wipe(self.rows)) or has_nameless_erasure(self.rows)


class ScopeLog:
    """The log of one scope, or those of several from one table. It holds no state, and most methods block."""

    def __init__(self, table: LogTable, scope_ids: Iterable[str]) -> None:
        self._first_table = table
        self._hashes = {scope_id: scope_hash(scope_id) for scope_id in scope_ids}

    @property
    def table(self) -> LogTable:
        """Where the first scope was last known to be. Scopes of one table can share a commit."""
        return self._first_table.holder(next(iter(self._hashes.values())))

    def skip(self, cursor: Cursor, end: LogEnd) -> Cursor:
        """The cursor at the end, if only other scopes are known to have been written to. Never blocks."""
        table, hashes = end.table, self._hashes.values()
        if table in cursor.positions and not cursor.has_reached(*end):
            unread = table.fragment_map.known_hashes(end.snapshot, cursor.position_in(table).fragment)
            if unread is not None and not any(h in unread or h in table.fragment_map.moved for h in hashes):
                return cursor.advanced_to(*end, {})
        return cursor

    def follow(self, cursor: Cursor, read: Callable[[Cursor], Result]) -> Result:
        """Run a reader from its cursor, and from the beginning if it raises `StartAgain`."""
        for _ in range(ATTEMPTS - 1):
            with suppress(StartAgain):
                return read(cursor)
            cursor = BEGINNING
        return read(cursor)

    def changes(
        self,
        cursor: Cursor,
        columns: Sequence[str] = (),
        large_columns: Sequence[str] = (),
        end: LogEnd | None = None,
        only: pc.Expression | None = None,
        with_relocated: bool = False,
        spare_columns: Sequence[str] = (),
    ) -> Changes:
        """The rows past the cursor, with their keys, `entry` and `ADDRESS`, up to `end` at least or else the newest.

        Large columns come along if they fit one read, and are otherwise left to `pieces`. Erasures always pass `only`.
        Spare columns come along only if the rows are small enough to be sent on.
        """
        columns, seqs = [*ROW_KEY, "entry", *columns], dict(cursor.seqs)
        positions: dict[Table, Position] = {}
        new, old = [], []

        def read(table: LogTable, scope_ids: list[str], snapshot: Snapshot) -> pa.Table:
            hashes = [self._hashes[scope_id] for scope_id in scope_ids]
            addresses = table.fragment_map.addresses(snapshot, hashes, cursor.position_in(table).fragment)
            positions[table] = Position.of(snapshot)
            nbytes = 0 if len(addresses) <= FEWEST_ROWS and not spare_columns else math.inf
            if nbytes and len(addresses) <= MOST_ROWS_UNSEEN:
                nbytes = table.fragment_map.stored_bytes(snapshot, addresses).sum()
            fits = len(addresses) <= FEWEST_ROWS or nbytes <= READ_BYTES
            after_seq = 0 if with_relocated else min(seqs.get(scope_id, 0) for scope_id in scope_ids)
            wanted = [
                *columns,
                *(large_columns if fits else ()),
                *(spare_columns if nbytes <= SENT_BYTES else ()),
            ]
            return table.select(snapshot, addresses, hashes, wanted, after_seq, only)

        for table, scope_ids in self._tables():
            failpoint("load.before_read", scope_ids[0])
            snapshot = table.recent() if end and end.table is table else table.latest()
            rows = table.reading(snapshot, functools.partial(read, table, scope_ids))
            rows, numbers = of_scopes(rows, scope_ids)
            last = np.array([seqs.get(scope_id, 0) for scope_id in scope_ids])
            is_new = (row_seqs := rows["seq"].to_numpy()) > last[numbers]
            np.maximum.at(last, numbers, row_seqs)
            seqs.update(zip(scope_ids, last.tolist(), strict=True))
            new.append(rows if is_new.all() else rows.filter(is_new))
            old.append(rows.filter(~is_new) if with_relocated else NO_ROWS)
        return Changes(_in_order(new), Cursor(positions, seqs), _in_order(old) if with_relocated else NO_ROWS)

    def rows_of(self, family: str, artifact_ids: Collection[str], columns: Sequence[str] = ()) -> pa.Table:
        """The keys of all these artifacts' rows, and of the erasures."""
        wanted = (pc.field("family") == family) & pc.field("artifact_id").isin(list(artifact_ids))
        if len(artifact_ids) <= MOST_IDS_IN_A_SCAN:
            return self.changes(BEGINNING, columns, only=wanted).rows
        return self.changes(BEGINNING, columns).rows.filter(wanted | IS_ERASURE)

    def fill(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        """More columns of rows that `changes` gave. Null for a row that has been purged since."""
        if len(self._hashes) == 1:
            return [table.fill(keys, columns) for table, _ in self._tables()][-1]
        found, sources = [NO_ROWS.select(columns)], np.zeros(len(keys), np.intp)
        for table, scope_ids in self._tables():
            here = np.asarray(pc.is_in(keys["scope_id"], pa.array(scope_ids)), np.bool_)
            sources[here] = np.arange(here.sum()) + sum(map(len, found))
            found.append(table.fill(keys.filter(here), columns))
        return pa.concat_tables(found).take(sources)

    def pieces(self, keys: pa.Table, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Rows that `changes` gave, with more columns, a few megabytes at a time. It may raise `StartAgain`."""
        start, count = 0, FEWEST_ROWS
        while start < len(keys):
            stored = self.table.stored_bytes(keys.slice(start, count)).cumsum()
            piece = keys.slice(start, count := min(count, int(stored.searchsorted(MOST_STORED_BYTES)) + 1))
            rest = self.fill(piece, ["seq", *columns])
            if rest["seq"].null_count:
                raise StartAgain
            yield pa.table({name: rows[name] for rows in (piece, rest) for name in rows.column_names})
            note_freed(rest.nbytes)
            # The next rows are taken to be as large as these.
            start += count
            count = min(FEWEST_ROWS * count, MANY_ROWS, count * READ_BYTES // rest.nbytes + 1)

    def append(
        self,
        decide: Callable[[LogEnd, list[str]], pa.Table | None],
        committed: Callable[[LogEnd, LogEnd], None],
        takes_lock: bool = False,
    ) -> None:
        """Commit the rows that `decide` makes for those scopes, on their state as of that end.

        It is called again after a lost race. `committed` gets the ends before and after the rows that it made last.
        Each scope is in exactly one decision that lands; there is more than one only if they no longer share a table.
        """
        self._first_table.before_entries()
        done: set[str] = set()

        def attempt(table: LogTable, scope_ids: list[str]) -> None:
            moved = table.moved((end := table.end()).snapshot)
            if here := [id_ for id_ in scope_ids if id_ not in done and self._hashes[id_] not in moved]:
                if (rows := decide(end, here)) is None:
                    table.make_durable(table.latest())
                after = end if rows is None else LogEnd(table, table.append(rows, end.snapshot))
                done.update(here)
                committed(end, after)

        for table, scope_ids in self._tables():
            table.committing(functools.partial(attempt, table, scope_ids), takes_lock)

    def append_if(self, rows: pa.Table | pa.RecordBatchReader, holds: Callable[[LogEnd], bool]) -> bool:
        """For many rows, which are uploaded before other writers are held up. False if nothing was committed."""
        self._first_table.before_entries()
        table, hashes = self.table, self._hashes.values()

        def may_land(snapshot: Snapshot) -> bool:
            table.moved(snapshot)
            is_home = all(self._first_table.holder(hash_) is table for hash_ in hashes)
            return is_home and holds(LogEnd(table, snapshot))

        return table.append_if(rows, may_land)

    def _tables(self) -> Iterator[tuple[LogTable, list[str]]]:
        """A scope that moves while the first table is in use comes twice."""
        for table in self._first_table.holders(self._hashes.values()):
            yield table, [id_ for id_, hash_ in self._hashes.items() if table.owner in (None, hash_)]


def _in_order(parts: Collection[pa.Table]) -> pa.Table:
    rows, *others = sorted(parts, key=lambda part: part.num_columns)
    if others:
        rows = pa.concat_tables([part.select(rows.column_names) for part in parts])
    seqs = rows["seq"].to_numpy()
    return rows.sort_by("seq") if (seqs[1:] < seqs[:-1]).any() else rows
