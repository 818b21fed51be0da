"""Checked rows, waiting in blocks until the whole load is known to be good."""

import itertools
import zlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.store import scope_hash
from cluster.store.entries import look_up, tuples
from jobs.ingest.pieces import Location
from jobs.runtime.blocks import Block, BlockRef, encode_block

ROW_BITS = 32  # a row's `order` is its block's index, shifted by this, plus its index in the block
ID_HASHES = 2**32
SCOPES_BEFORE_ADDING_UP = 500_000

ROWS = pa.schema(
    [
        ("scope", pa.string()),
        ("id", pa.string()),
        ("digest", pa.int64()),  # a row with the same id and digest is a copy; without one, no id may repeat
        ("turn_in", pa.string()),  # the file, of a turn that may be said twice
        ("number", pa.int64()),  # in its file
        ("item", pa.large_binary()),  # JSON
        ("hash", pa.int64()),  # of the scope
        ("id_hash", pa.int64()),
        ("order", pa.int64()),
    ]
)
SIZES = pa.schema([("hash", pa.int64()), ("rows", pa.int64()), ("nbytes", pa.int64())])

CheckedRow = tuple[str, str, int | None, str | None, int, bytes]
"""The first columns of `ROWS`."""


def spooled(rows: list[CheckedRow], piece: int) -> tuple[pa.Table, bytes]:
    """The `SIZES` of their scopes, and their block."""
    given = zip(*rows, strict=True) if rows else [()] * 6
    columns = [pa.array(values, type_) for values, type_ in zip(given, ROWS.types, strict=False)]
    hashes = look_up(columns[0], {id_: scope_hash(id_) for id_ in columns[0].unique().to_pylist()})
    id_hashes = np.array([zlib.crc32(row[1].encode()) for row in rows], np.int64) ^ hashes.to_numpy()
    order = np.arange(len(rows)) + (piece << ROW_BITS)
    table = pa.table([*columns, hashes, id_hashes % ID_HASHES, order], schema=ROWS)
    sizes = pa.table([hashes, np.ones(len(rows), np.int64), pc.binary_length(table["item"])], schema=SIZES)
    return _added_up([sizes]), encode_block(table)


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

    def start_of(self, order: int) -> Location:
        block, row = order >> ROW_BITS, order % (1 << ROW_BITS)
        return [start for first, start in self._starts[block] if first <= row][-1]


def _added_up(sizes: list[pa.Table]) -> pa.Table:
    by_scope = pa.concat_tables(sizes).group_by("hash", use_threads=False)
    return by_scope.aggregate([("rows", "sum"), ("nbytes", "sum")]).rename_columns(SIZES.names)
