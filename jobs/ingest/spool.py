"""Checked rows, waiting in blocks until the whole load is known to be good."""

import functools
import itertools
import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.store import scope_hash
from cluster.store.entries import look_up, tuples
from jobs.ingest.pieces import Location
from jobs.runtime.blocks import Block, BlockRef, encode_block
from jobs.runtime.job import Job
from jobs.runtime.shuffle import Keys, shuffle
from jobs.runtime.worker import Worker
from schemas.errors import invalid

ROW_BITS = 32  # a row's `order` is its block's index, shifted by this, plus its index in the block
ID_HASHES = 2**32
BUCKET_BYTES = 64 * 2**20  # of the rows that one task looks for repeated ids in
SCOPES_BEFORE_ADDING_UP = 500_000

ROWS = pa.schema(
    [
        ("scope", pa.string()),
        ("id", pa.string()),
        ("derived", pa.bool_()),
        ("number", pa.int64()),  # in its file
        ("item", pa.large_binary()),  # JSON
        ("hash", pa.int64()),  # of the scope
        ("id_hash", pa.int64()),
        ("order", pa.int64()),
    ]
)
SIZES = pa.schema([("hash", pa.int64()), ("rows", pa.int64()), ("nbytes", pa.int64())])

CheckedRow = tuple[str, str, bool, int, bytes]
"""The first columns of `ROWS`."""


def spooled(rows: list[CheckedRow], piece: int) -> tuple[pa.Table, bytes]:
    """The `SIZES` of their scopes, and their block."""
    given = zip(*rows, strict=True) if rows else [()] * 5
    columns = [pa.array(values, type_) for values, type_ in zip(given, ROWS.types, strict=False)]
    hashes = look_up(columns[0], {id_: scope_hash(id_) for id_ in columns[0].unique().to_pylist()})
    id_hashes = np.array([zlib.crc32(row[1].encode()) for row in rows], np.int64) ^ hashes.to_numpy()
    order = np.arange(len(rows)) + (piece << ROW_BITS)
    table = pa.table([*columns, hashes, id_hashes % ID_HASHES, order], schema=ROWS)
    sizes = pa.table([hashes, np.ones(len(rows), np.int64), pc.binary_length(table["item"])], schema=SIZES)
    return _added_up([sizes]), encode_block(table)


class _Repeats(NamedTuple):
    copies: NDArray[np.int64]
    """The `order` of each row without an id that repeats an earlier one."""
    first: list[tuple[int, int, str, str]]
    """The order, number, scope and id of two rows that share an id, if any do."""


class Spool:
    """The job's own process holds only references to the blocks, and each scope's size."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        """One for each pack of pieces, in the order read."""
        self.rows = 0
        self._starts: list[list[tuple[int, Location]]] = []
        self._sizes = [SIZES.empty_table()]
        self._unadded = 0

    def add(self, starts: list[tuple[int, Location]], sizes: pa.Table, ref: BlockRef) -> int:
        """`starts` has each piece's first row in the block, and its place in its file. Returns the count of rows."""
        rows, nbytes = (int(sizes[name].to_numpy().sum()) for name in ("rows", "nbytes"))
        self.blocks.append(Block(ref, rows, nbytes))
        self.rows += rows
        self._starts.append(starts)
        self._sizes.append(sizes)
        self._unadded += len(sizes)
        if self._unadded > max(SCOPES_BEFORE_ADDING_UP, len(self._sizes[0])):
            self.scope_sizes()
        return rows

    def scope_sizes(self) -> pa.Table:
        """As `SIZES`. Copies still count."""
        self._sizes, self._unadded = [_added_up(self._sizes)], 0
        return self._sizes[0]

    def first(self, count: int) -> Iterator[tuple[str, bytes]]:
        """Scopes and items, in the order read."""
        rows = (row for block in self.blocks for row in tuples(block.read(), "scope", "item"))
        return itertools.islice(rows, count)

    def _start_of(self, order: int) -> Location:
        block, row = order >> ROW_BITS, order % (1 << ROW_BITS)
        return [start for first, start in self._starts[block] if first <= row][-1]

    def drop_copies(self, job: Job) -> int:
        """Returns how many there were. Any other repeated id is refused."""
        count = math.ceil(sum(block.nbytes for block in self.blocks) / BUCKET_BYTES) or 1
        buckets = shuffle(job, self.blocks, _id_hashes, np.arange(count) * (ID_HASHES // count))
        tasks = ((None, functools.partial(_repeats, blocks)) for blocks in buckets if blocks)
        found = [repeats for _, repeats in job.map(tasks)]
        if pairs := [repeats.first for repeats in found if repeats.first]:
            pair = min(pairs, key=lambda rows: rows[1])
            first, second = (self._start_of(order)._replace(number=n) for order, n, *_ in pair)
            *_, scope, id_ = pair[0]
            raise second.refusal(invalid(["id"], f"{id_!r} is already in scope {scope!r}, from {first}"))
        copies = np.sort(np.concatenate([np.empty(0, np.int64), *(repeats.copies for repeats in found)]))
        pieces, starts = np.unique(copies >> ROW_BITS, return_index=True)
        for piece, orders in zip(pieces.tolist(), np.split(copies, starts[1:]), strict=False):
            block = self.blocks[piece]
            self.blocks[piece] = block._replace(rows=block.rows - len(orders), dropped=orders % 2**ROW_BITS)
        self.rows -= len(copies)
        return len(copies)


def _added_up(sizes: list[pa.Table]) -> pa.Table:
    by_scope = pa.concat_tables(sizes).group_by("hash", use_threads=False)
    return by_scope.aggregate([("rows", "sum"), ("nbytes", "sum")]).rename_columns(SIZES.names)


def _id_hashes(rows: pa.Table) -> Keys:
    return np.asarray(rows["id_hash"])


def _repeats(blocks: list[Block], _: Worker) -> _Repeats:
    rows = pa.concat_tables(block.read().drop_columns("item") for block in blocks)
    # Only rows that share their hash can share their id, and those are few.
    hashes, counts = np.unique(_id_hashes(rows), return_counts=True)
    rows = rows.filter(pc.is_in(rows["id_hash"], pa.array(hashes[counts > 1])))
    firsts: dict[tuple[str, str], tuple[int, int, bool]] = {}
    copies = []
    for scope, id_, order, number, derived in tuples(rows, "scope", "id", "order", "number", "derived"):
        first = firsts.setdefault((scope, id_), (order, number, derived))
        if first[0] != order:
            if not (derived and first[2]):
                return _Repeats(
                    np.empty(0, np.int64), [(*first[:2], scope, id_), (order, number, scope, id_)]
                )
            copies.append(order)
    return _Repeats(np.array(copies, np.int64), [])
