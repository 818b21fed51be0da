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
        added, start = added.reshape(-1, *self._buffer.shape[1:]), len(self)
        self.resize(start + len(added))[start:] = added

    def resize(self, length: int, fill: int | None = None) -> NDArray[Any]:
        """The values. New rows hold `fill`, or are left for the caller to write."""
        start = len(self)
        if length > len(self._buffer):
            # A quarter, not double: most scopes are loaded once and then grow slowly.
            self._buffer = np.empty((length + start // 4, *self._buffer.shape[1:]), self._buffer.dtype)
            self._buffer[:start] = self.values
        if fill is not None:
            self._buffer[start:length] = fill
        self.values = self._buffer[:length]
        return self.values
