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
from cluster.store.table import CACHE_BYTES, Snapshot, Table, scan
from schemas import tables

ONE_FRAGMENT = 2**31  # rows; a row's id is then its number
PARTITIONS_PER_ROOT = 0.5
TRAINING: dict[str, Any] = {"sample_rate": 64, "max_iters": 20}
SEARCH_EFFORT = 0.6  # Lance's 0.5 aims at a recall of 0.95, with nothing to spare
INDEX_BYTES_PER_ROW = 16  # beside one for each dimension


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
            written.create_index(
                "vector", "IVF_SQ", num_partitions=partitions, storage_options=place.options, **TRAINING
            )
        if place.is_local:
            place.sync(["", *_names_below(place)])
    return rows


def _names_below(place: Place, folder: str = "") -> Iterator[str]:
    for name in place.listing(folder):
        yield (path := f"{folder}{name}")
        if "." not in name:
            yield from _names_below(place, f"{path}/")


class IndexedVectors:
    """Every method blocks. The index is cached here, so that its memory goes when this does."""

    def __init__(self, table: Table, width: int, rows: int, most_bytes: int) -> None:
        self._table = table
        self._width = width
        self.nbytes = min(most_bytes, CACHE_BYTES + rows * (width + INDEX_BYTES_PER_ROW))
        session = lance.Session(self.nbytes, CACHE_BYTES)  # type: ignore[attr-defined]
        with table.failing_clearly():
            self._snapshot: Snapshot = lance.dataset(
                table.place.uri, storage_options=table.place.options, session=session
            )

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
            vectors = self._snapshot._take_rows(rows.tolist(), ["vector"])["vector"].combine_chunks()
        return np.asarray(vectors.flatten().to_numpy().reshape(-1, self._width), np.float32)
