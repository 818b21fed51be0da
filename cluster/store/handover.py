"""Rows on their way from the process that committed them to an index in another, which then need not read them."""

import threading
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import pyarrow as pa

from cluster.store.erasures import last_wipe
from schemas.storage.tables import SHARD

MOST_BYTES = 32 * 2**10  # for one scope: a dozen memories with their vectors


class Commit(NamedTuple):
    """All of one scope's rows after one sequence number, up to another."""

    after_seq: int
    seq: int
    rows: bytes


class Handover:
    """A scope's last commits, with none missing between them."""

    def __init__(self) -> None:
        self._commits: tuple[Commit, ...] = ()
        self._given: dict[Hashable, int] = {}
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return sum([len(commit.rows) for commit in self._commits])

    def note(self, rows: pa.Table) -> None:
        with self._lock:
            commits, self._commits = list(self._commits), ()
            if rows.get_total_buffer_size() > MOST_BYTES or last_wipe(rows):
                return
            (batch,), seqs = rows.combine_chunks().to_batches(), rows["seq"].to_pylist()
            commits = commits if commits and commits[-1].seq == seqs[0] - 1 else []
            commits.append(Commit(seqs[0] - 1, seqs[-1], batch.serialize().to_pybytes()))
            while sum([len(commit.rows) for commit in commits]) > MOST_BYTES:
                del commits[0]
            self._commits = tuple(commits)

    def give(self, reader: Hashable, seq: int) -> tuple[Commit, ...]:
        """Those that this reader has not been given, if they lead up to that number."""
        commits, given = self._commits, self._given.get(reader, 0)
        if given >= seq or not commits or commits[-1].seq < seq:
            return ()
        self._given[reader] = commits[-1].seq
        return tuple(commit for commit in commits if commit.seq > given)


def rows_after(seq: int, commits: Sequence[Commit]) -> pa.Table | None:
    """None unless they follow directly on that number."""
    later = [commit for commit in commits if commit.seq > seq]
    if not later or later[0].after_seq != seq:
        return None
    return pa.Table.from_batches([pa.ipc.read_record_batch(commit.rows, SHARD) for commit in later])
