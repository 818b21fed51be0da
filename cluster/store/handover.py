"""Rows on their way from a process that has written or read them to an index, which is then spared a read."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from cluster.store.erasures import last_wipe

MOST_WRITTEN_BYTES = 32 * 2**10  # for one scope: some eight memories with their vectors


class HandedRows(NamedTuple):
    """All of one scope's rows after one sequence number, up to another."""

    after_seq: int
    seq: int
    encoded: bytes

    @classmethod
    def of(cls, after_seq: int, rows: pa.Table) -> "HandedRows":
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as stream:
            stream.write_table(rows)
        return cls(after_seq, rows["seq"][-1].as_py(), sink.getvalue().to_pybytes())


def rows_after(seq: int, handed: Sequence[HandedRows], columns: Sequence[str]) -> pa.Table | None:
    """None unless they follow directly on that number, and have these columns."""
    later = [own for own in handed if own.seq > seq]
    if not later or later[0].after_seq != seq:
        return None
    tables = [pa.ipc.open_stream(own.encoded).read_all() for own in later]
    return pa.concat_tables(tables).select(columns) if {*columns} <= {*tables[0].column_names} else None


@dataclass
class SharedRead:
    """Asks whoever reads a small scope from its beginning to read these columns too, and leave the rows here."""

    columns: Sequence[str]
    rows: pa.Table | None = None


class RecentWrites:
    """A scope's last commits in this process, with none missing between them."""

    def __init__(self) -> None:
        self._commits: tuple[HandedRows, ...] = ()
        self._given: dict[Hashable, int] = {}
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return sum([len(commit.encoded) for commit in self._commits])

    def note(self, rows: pa.Table) -> None:
        with self._lock:
            commits: list[HandedRows] = []
            if rows.get_total_buffer_size() <= MOST_WRITTEN_BYTES and not last_wipe(rows):
                newest = HandedRows.of(rows["seq"][0].as_py() - 1, rows)
                is_next = self._commits and self._commits[-1].seq == newest.after_seq
                commits = [*(self._commits if is_next else ()), newest]
            while sum([len(commit.encoded) for commit in commits]) > MOST_WRITTEN_BYTES:
                del commits[0]
            self._commits = tuple(commits)

    def forget(self) -> None:
        with self._lock:
            self._commits = ()

    def give(self, reader: Hashable, seq: int) -> tuple[HandedRows, ...]:
        """Those that this reader has not been given, if they lead up to that number."""
        commits, given = self._commits, self._given.get(reader, 0)
        if given >= seq or not commits or commits[-1].seq < seq:
            return ()
        self._given[reader] = commits[-1].seq
        return tuple(commit for commit in commits if commit.seq > given)
