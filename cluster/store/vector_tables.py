"""A huge scope's vectors in a table that Lance indexes. Each is written once, and replaced as a whole."""

import math
from collections.abc import Iterator
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance._dataset.scanner import serialize_row_addrs
from numpy.typing import NDArray

from cluster.store.place import Place
from cluster.store.table import CACHE_BYTES, Table, open_snapshot, scan
from schemas.storage import tables

ONE_FRAGMENT = 2**31  # rows; a row's id is then its number
PARTITIONS_PER_ROOT = 0.5
TRAINING: dict[str, Any] = {"sample_rate": 64, "max_iters": 20}
SEARCH_EFFORT = 0.6  # Lance's 0.5 aims at a recall of 0.95, with nothing to spare
INDEX_BYTES_PER_ROW = 16  # beside one for each dimension
SAMPLE_ROWS = 64


def write_vector_table(table: Table, width: int, batches: Iterator[pa.RecordBatch]) -> int:
    """Returns its rows, once all of it is on disk."""
    place, session = table.place, lance.Session(0, CACHE_BYTES)  # type: ignore[attr-defined]
    with table.failing_clearly():
        written = lance.write_dataset(
            pa.RecordBatchReader.from_batches(tables.vector_table(width), batches),
            place.uri,
            max_rows_per_file=ONE_FRAGMENT,
            data_storage_version="2.2",
            storage_options=place.options,
            session=session,
        )
        if rows := int(written.count_rows()):
            partitions = math.ceil(PARTITIONS_PER_ROOT * math.sqrt(rows))
            lasting = open_snapshot(place, session=session)
            lasting.create_index("vector", "IVF_SQ", num_partitions=partitions, **TRAINING)
        if place.is_local:
            place.sync(["", *files_below(place)])
    return rows


def files_below(place: Place, folder: str = "") -> dict[str, float]:
    """And the folders, each with the time of its last change."""
    times = {}
    for name, changed in place.listing(folder).items():
        times[path := f"{folder}/{name}".removeprefix("/")] = changed
        if "." not in name:
            times |= files_below(place, path)
    return times


def check_vector_table(table: Table, width: int, rows: int, thorough: bool) -> None:
    """Raise if it is damaged. A thorough check reads all of it, and another a sample."""
    stored = IndexedVectors(table, width, rows, 0)
    with table.failing_clearly():
        vectors = stored.take(np.unique(np.linspace(0, rows - 1, SAMPLE_ROWS, dtype=np.intp)))
        _require_unit_length(vectors)
        found = (
            stored.nearest(vectors[0], rows, np.arange(rows)) if thorough else stored.nearest(vectors[0], 1)
        )
        if not len(found) or (thorough and not np.array_equal(np.sort(found), np.arange(rows))):
            raise ValueError("its index does not hold its rows")
        if thorough:
            for piece in scan(stored._snapshot, stored._snapshot.schema.names):
                piece.validate(full=True)
                _require_unit_length(_matrix(piece["vector"], width))


def _require_unit_length(vectors: NDArray[np.float32]) -> None:
    with np.errstate(all="ignore"):
        if not np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.01):
            raise ValueError("its vectors are garbled")


def _matrix(vectors: pa.ChunkedArray, width: int) -> NDArray[np.float32]:
    return np.asarray(vectors.combine_chunks().flatten().to_numpy().reshape(-1, width), np.float32)


class IndexedVectors:
    """Every method blocks. The index is cached here, so that its memory goes when this does."""

    def __init__(self, table: Table, width: int, rows: int, most_bytes: int) -> None:
        self._table = table
        self._width = width
        self.nbytes = min(most_bytes, CACHE_BYTES + rows * (width + INDEX_BYTES_PER_ROW))
        session = lance.Session(self.nbytes, CACHE_BYTES)  # type: ignore[attr-defined]
        with table.failing_clearly():
            self._snapshot = open_snapshot(table.place, session=session)

    def key_columns(self) -> Iterator[pa.Table]:
        """Of the rows, in order."""
        with self._table.failing_clearly():
            yield from scan(self._snapshot, ["family", "artifact_id", "revision", "part"])

    def nearest(
        self, query: NDArray[np.float32], count: int, among: NDArray[np.intp] | None = None
    ) -> NDArray[np.intp]:
        effort = SEARCH_EFFORT if among is None else 1.0  # the few that pass may lie in any partition
        with self._table.failing_clearly():
            found = self._snapshot.scanner(
                [],
                nearest={"column": "vector", "q": query, "k": count, "search_effort": effort},
                with_row_id=True,
                disable_scoring_autoprojection=True,
                row_addr_allowlist=None if among is None else serialize_row_addrs(among.tolist()),
            ).to_table()
        return np.asarray(found["_rowid"].to_numpy(), np.intp)

    def take(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        if not len(rows):
            return np.empty((0, self._width), np.float32)
        with self._table.failing_clearly():
            return _matrix(self._snapshot._take_rows(rows.tolist(), ["vector"])["vector"], self._width)
