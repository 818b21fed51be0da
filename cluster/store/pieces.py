"""Reading a scope's rows in pieces of bounded bytes, so that a load needs little beside its result."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from cluster.concurrency.allocator import note_freed
from cluster.store import ADDRESS, Moved, Position, Shard, Snapshot
from cluster.store.fragment_map import addresses_in
from cluster.store.shard import MANY_ROWS, scope_hash

READ_BYTES = 4 * 2**20
WORKING_BYTES = 4 * READ_BYTES  # to decode a piece and take it apart
MOST_STORED_BYTES = 8 * READ_BYTES  # of a piece's rows, with the columns that are not read
FEW_ROWS = 16  # they fit, however large
MOST_ROWS_UNSEEN = 2048  # compression can hide their size


def fits_one_read(shard: Shard, snapshot: Snapshot, scope_id: str, after: Position) -> bool:
    """Otherwise read the keys of the scope's rows, and then `in_pieces`."""

    def fits(kept: Snapshot) -> bool:
        addresses = addresses_in(shard.fragment_map.runs(kept, after.fragment), scope_hash(scope_id))
        return bool(shard.fragment_map.stored_bytes(kept, addresses).sum() <= READ_BYTES)

    count = shard.count(snapshot, scope_id, after)
    return count <= FEW_ROWS or (count <= MOST_ROWS_UNSEEN and shard.reading(snapshot, fits))


def in_pieces(shard: Shard, keys: pa.Table, columns: Sequence[str]) -> Iterator[pa.Table]:
    """The keys with more columns. A piece's rows are taken to be as large as those of the one before."""
    snapshot = shard.latest() if shard.last_seen is None else shard.last_seen
    start, count = 0, FEW_ROWS
    while start < len(keys):
        stored = shard.fragment_map.stored_bytes(snapshot, keys[ADDRESS].slice(start, count).to_numpy())
        own = keys.slice(start, count := min(count, int(stored.cumsum().searchsorted(MOST_STORED_BYTES)) + 1))
        rest = shard.fill(own, ["seq", *columns])
        if rest["seq"].null_count:  # a purge came between
            raise Moved
        yield pa.table({name: table[name] for table in (own, rest) for name in table.column_names})
        note_freed(rest.nbytes)
        start, count = start + count, min(FEW_ROWS * count, MANY_ROWS, count * READ_BYTES // rest.nbytes + 1)


def sliced(
    rows: pa.Table, max_bytes: int, size: Callable[[pa.Table], int] = lambda rows: rows.nbytes
) -> Iterator[pa.Table]:
    """Only a single row can be larger."""
    if len(rows) > 1 and size(rows) > max_bytes:
        yield from sliced(rows.slice(0, len(rows) // 2), max_bytes, size)
        yield from sliced(rows.slice(len(rows) // 2), max_bytes, size)
    elif len(rows):
        yield rows
