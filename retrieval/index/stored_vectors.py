"""The vectors of a huge scope that stay in its table, and which of them a search looks at."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]
Matrix = NDArray[np.float32]

SAMPLE_DOCUMENTS = 1024  # their mean score is then within a thirtieth of a deviation of the scope's
GOLDEN = np.uint32(2654435761)  # Knuth's multiplier: a stride would fall in step with speakers who take turns
# With fewer rows passing, the index is told which. With more, it is quicker to ask for extra ones.
LEAST_SHARE_TO_SIFT = 1 / 4


class VectorTable(Protocol):
    nbytes: int

    def nearest(self, query: Matrix, count: int, among: Rows | None = None) -> Rows:
        """Approximately."""

    def take(self, rows: Rows) -> Matrix: ...


class StoredVectors:
    """They are an index's first passages, in the table's order."""

    def __init__(self, table: VectorTable, count: int, documents: int) -> None:
        self.count = count
        self._table = table
        self._sample_bound = min(2**32 - 1, 2**32 * SAMPLE_DOCUMENTS // max(1, documents))
        self._sampled = 0, np.empty(0, np.int32)
        self._kept_rows: Rows = np.empty(0, np.intp)
        self._kept = table.take(self._kept_rows)

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + self._kept.nbytes + self._kept_rows.nbytes

    def sampled(self, count: int) -> NDArray[np.int32]:
        """Those of the first `count` documents that are in the sample."""
        seen, known = self._sampled
        documents = np.arange(seen, count, dtype=np.uint32)
        added = documents[documents * GOLDEN <= self._sample_bound].astype(np.int32)
        self._sampled = max(seen, count), (known := np.concatenate([known, added]))
        return known

    def keep(self, rows: Rows) -> Matrix:
        """Take rows that will be asked for again and again."""
        if len(missing := np.setdiff1d(rows, self._kept_rows)):
            order = (joined := np.concatenate([self._kept_rows, missing])).argsort()
            vectors = np.concatenate([self._kept, self.take(missing)])
            self._kept_rows, self._kept = joined[order], vectors[order]
        return self._kept[self._kept_rows.searchsorted(rows)]

    def take(self, rows: Rows) -> Matrix:
        return self._table.take(rows)

    def nearest(self, query: Matrix, count: int, passing: NDArray[np.bool_]) -> Rows:
        passing = passing[: self.count]
        if (total := np.count_nonzero(passing)) <= count:
            return passing.nonzero()[0]
        if (share := total / self.count) >= LEAST_SHARE_TO_SIFT:
            found = self._table.nearest(query, math.ceil(count * (2 / share - 1)))
            if len(found := found[passing[found]]) >= count:
                return found[:count]
        return self._table.nearest(query, count, passing.nonzero()[0])
