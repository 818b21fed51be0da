"""A NumPy array that can be appended to in amortised constant time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


class Growable:
    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._buffer = np.empty((0, *row_shape), dtype)
        self.values: NDArray[Any] = self._buffer

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    def replace(self, *parts: ArrayLike) -> None:
        self.values = self._buffer = np.concatenate(parts, dtype=self._buffer.dtype, casting="unsafe")

    def extend(self, rows: ArrayLike) -> None:
        added = np.asarray(rows, self._buffer.dtype)
        if not added.size:
            return
        added = added.reshape(-1, *self._buffer.shape[1:])
        start, end = len(self), len(self) + len(added)
        if end > len(self._buffer):
            # A quarter, not double: most scopes are loaded once and then grow slowly.
            self._buffer = np.empty((end + start // 4, *self._buffer.shape[1:]), self._buffer.dtype)
            self._buffer[:start] = self.values
        self._buffer[start:end] = added
        self.values = self._buffer[:end]
