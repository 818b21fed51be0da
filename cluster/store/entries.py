"""Making and sifting the rows of a log."""

import functools
import hashlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from schemas.storage.records import ScopeRecord
from schemas.storage.tables import ARTIFACT_ENTRY, SCOPE_ENTRY, SHARD

ROW_KEY = ["scope_id", "seq", "family", "artifact_id"]
NO_ROWS = SHARD.empty_table()
_scalar = functools.lru_cache(64)(pa.scalar)  # making one takes longer than comparing a thousand rows with it


@functools.lru_cache(4096)
def scope_hash(scope_id: str) -> int:
    """Part of the format: 63 bits of the id's BLAKE2b digest."""
    return int.from_bytes(hashlib.blake2b(scope_id.encode(), digest_size=8).digest()) >> 1


def has_hash(hashes: Collection[int]) -> str:
    """The SQL condition for these scopes' rows."""
    return f"scope_hash IN ({', '.join(f'{hash_:d}' for hash_ in hashes)})" if hashes else "false"


def scope_row(scope_id: str, seq: int, record: ScopeRecord) -> dict[str, Any]:
    key = {"scope_id": scope_id, "seq": seq, "family": "", "artifact_id": ""}
    return key | {"scope_hash": scope_hash(scope_id), "entry": SCOPE_ENTRY, "body": record.encode()}


def bodies(rows: pa.Table) -> list[bytes]:
    return list(rows["body"].cast(pa.large_binary()).to_numpy(zero_copy_only=False))


def tuples(rows: pa.Table, *columns: str) -> Iterator[tuple[Any, ...]]:
    """Each row's values in these columns, or in all."""
    return zip(*(rows[name].to_pylist() for name in columns or rows.column_names), strict=True)


def equal_to(column: pa.Array | pa.ChunkedArray, text: str) -> NDArray[np.bool_]:
    """False for a null."""
    matches = pc.equal(column, _scalar(text))
    return np.asarray(matches.fill_null(_scalar(False)) if matches.null_count else matches, np.bool_)


def of_kind(rows: pa.Table, entry: str) -> pa.Table:
    matches = pc.equal(rows["entry"], _scalar(entry))
    return rows.filter(matches) if any(chunk.true_count for chunk in matches.chunks) else rows.slice(0, 0)


def look_up(column: pa.ChunkedArray, numbers: Mapping[Any, int]) -> pa.Array:
    """The number for each value of the column, or null."""
    indexes = pc.index_in(column, pa.array(list(numbers), column.type))
    return pa.array(list(numbers.values()), pa.int64()).take(indexes)


def last_of_each(rows: pa.Table, columns: list[str]) -> pa.Table:
    """The last of each set of rows that are equal in the columns. The rows keep their order."""
    numbered = rows.select(columns).append_column("index", pa.array(np.arange(len(rows))))
    indexes = numbered.group_by(columns, use_threads=False).aggregate([("index", "max")])["index_max"]
    return rows.take(np.sort(indexes.to_numpy()))


def heads_among(rows: pa.Table) -> pa.Table:
    return last_of_each(of_kind(rows, ARTIFACT_ENTRY), ["scope_id", "family", "artifact_id"])


def sliced(rows: pa.Table, max_bytes: int, unweighed: Collection[str] = ()) -> Iterator[pa.Table]:
    """Slices of at most that size, without those columns. Only a single row can be larger."""
    weighed = (
        rows.drop_columns([name for name in unweighed if name in rows.column_names]) if unweighed else rows
    )
    # The buffers are quick to add up, and hold at least the slice.
    if len(rows) > 1 and weighed.get_total_buffer_size() > max_bytes and weighed.nbytes > max_bytes:
        yield from sliced(rows.slice(0, len(rows) // 2), max_bytes, unweighed)
        yield from sliced(rows.slice(len(rows) // 2), max_bytes, unweighed)
    elif len(rows):
        yield rows


def runs(starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.intp]:
    """The ranges from each start, of each size, one after another."""
    return np.asarray(np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes))
