"""A huge scope's vectors in a table that LanceDB indexes and searches. It is written once, and replaced as a whole.

lancedb takes seconds to import, so only the blocking functions that need it do.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import lance
import numpy as np
import pyarrow as pa
from lance._dataset.scanner import serialize_row_addrs
from numpy.typing import NDArray

from cluster.failpoints import failpoint
from cluster.store.storage import Storage
from cluster.store.table import CACHE_BYTES, Table, open_snapshot, scan
from schemas.storage import tables

if TYPE_CHECKING:
    from lancedb.table import LanceTable

ONE_FRAGMENT = 2**31  # rows; a row's id is then its number
PARTITIONS_PER_ROOT = 0.5
SEARCH_EFFORT = 0.6  # Lance's 0.5 aims at a recall of 0.95, with nothing to spare
INDEX_BYTES_PER_ROW = 16  # beside one for each dimension
SAMPLE_ROWS = 64


def write_vector_table(table: Table, width: int, batches: Iterator[pa.RecordBatch]) -> int:
    """Write and index the rows, sync them to disk, and return how many there are."""
    from lancedb.index import IvfSq

    storage, session = table.storage, lance.Session(0, CACHE_BYTES)  # type: ignore[attr-defined]
    with _failing_clearly(table):
        # Not through lancedb, which always starts a new fragment after 2**20 rows.
        written = lance.write_dataset(
            pa.RecordBatchReader.from_batches(tables.vector_table(width), batches),
            storage.uri,
            max_rows_per_file=ONE_FRAGMENT,
            data_storage_version="2.2",
            storage_options=storage.options,
            session=session,
        )
        if rows := int(written.count_rows()):
            failpoint("vector_table.before_index")
            partitions = math.ceil(PARTITIONS_PER_ROOT * math.sqrt(rows))
            index = IvfSq(num_partitions=partitions, sample_rate=64, max_iterations=20)
            _open_in_lancedb(table, 0).create_index("vector", config=index)
        if storage.is_local:
            storage.sync(["", *files_below(storage)])
    return rows


def _open_in_lancedb(table: Table, index_cache_bytes: int) -> "LanceTable":
    import lancedb
    from lancedb.table import LanceTable

    # Connecting to the store itself would create a missing folder, and take credentials that are never renewed.
    database = lancedb.connect("memory://", session=lancedb.Session(index_cache_bytes, CACHE_BYTES))
    access = {name: value for name, value in table.storage.lasting_access.items() if name != "table_id"}
    opened: LanceTable = LanceTable.open(database, table.name, location=table.storage.uri, **access)
    return opened


@contextmanager
def _failing_clearly(table: Table) -> Iterator[None]:
    with table.failing_clearly():
        try:
            yield
        except Exception as error:  # lancedb has other types than pylance for a failed read and for a panic
            if isinstance(error, RuntimeError) or type(error).__name__ == "RustPanic":
                raise OSError(str(error)) from error
            raise


def files_below(storage: Storage, folder: str = "") -> dict[str, float]:
    """Every file and folder below the folder, with the time of its last change."""
    times = {}
    for name, changed in storage.listing(folder).items():
        times[path := f"{folder}/{name}".removeprefix("/")] = changed
        if "." not in name:
            times |= files_below(storage, path)
    return times


def check_vector_table(table: Table, width: int, rows: int, thorough: bool) -> None:
    """Raise if the table is damaged. A thorough check reads every row, and a quick one a sample."""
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
    """An open vector table. Every method blocks. Its index cache is bounded, and is freed with the object."""

    def __init__(self, table: Table, width: int, rows: int, most_bytes: int) -> None:
        self._table = table
        self._width = width
        self.nbytes = min(most_bytes, CACHE_BYTES + rows * (width + INDEX_BYTES_PER_ROW))
        session = lance.Session(self.nbytes, CACHE_BYTES)  # type: ignore[attr-defined]
        with _failing_clearly(table):
            self._snapshot = open_snapshot(table.storage, session=session)
            self._lancedb: LanceTable | None = _open_in_lancedb(table, self.nbytes)

    def key_columns(self) -> Iterator[pa.Table]:
        """The key of each row, in row order."""
        with self._table.failing_clearly():
            yield from scan(self._snapshot, ["family", "artifact_id", "revision", "part"])

    def nearest(
        self, query: NDArray[np.float32], count: int, among: NDArray[np.intp] | None = None
    ) -> NDArray[np.intp]:
        """The approximately nearest rows, of all or of those in `among`."""
        if among is not None:
            # lancedb takes rows only as an `IN` list, which is up to nine times as slow as pylance's bitmap.
            # The two cannot share a cache, so pylance searches this table from here on.
            self._lancedb = None
        with _failing_clearly(self._table):
            if (indexed := self._lancedb) is not None:
                search: Any = indexed.search(query, "vector").select(["_distance"]).with_row_id(True)
                found = search.limit(count).search_effort(SEARCH_EFFORT).to_arrow()
            else:
                effort = SEARCH_EFFORT if among is None else 1.0  # the few that pass may lie in any partition
                found = self._snapshot.scanner(
                    [],
                    nearest={"column": "vector", "q": query, "k": count, "search_effort": effort},
                    with_row_id=True,
                    disable_scoring_autoprojection=True,
                    row_addr_allowlist=None if among is None else serialize_row_addrs(among.tolist()),
                ).to_table()
        return np.asarray(found["_rowid"].to_numpy(), np.intp)

    def take(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        """The vectors of these rows. For a search's few dozen, lancedb takes 40% longer than pylance."""
        if not len(rows):
            return np.empty((0, self._width), np.float32)
        with self._table.failing_clearly():
            return _matrix(self._snapshot._take_rows(rows.tolist(), ["vector"])["vector"], self._width)
