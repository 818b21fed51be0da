"""A scope's artifact ids, numbered, in one buffer."""

from collections.abc import Iterator, Sequence

import numpy as np

from retrieval.index.growable import Growable
from retrieval.index.hashing import Numbering, Strings
from retrieval.kernels import Bytes, Longs, kernel

END = ord("\n")  # ids are printable
IDS_AT_ONCE = 16_384


class Ids:
    def __init__(self) -> None:
        self._numbering = Numbering()
        self._data, self._edges = Growable(np.uint8), Growable(np.int64)
        self._edges.extend([0])

    def __len__(self) -> int:
        return len(self._numbering)

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), IDS_AT_ONCE):
            yield from self.named(np.arange(start, min(len(self), start + IDS_AT_ONCE)))

    @property
    def nbytes(self) -> int:
        return self._numbering.nbytes + self._data.nbytes + self._edges.nbytes

    def add(self, ids: Strings) -> Longs:
        """Each one's number."""
        known, numbers = len(self), self._numbering.add(ids.hashes())
        if len(self) > known:
            data, ends = _new_ones(*ids, numbers, known)
            self._edges.extend(ends + len(self._data))
            self._data.extend(data)
        return numbers

    def find(self, ids: Sequence[str]) -> Longs:
        """Each one's number, or -1."""
        return self._numbering.find(Strings.of(ids).hashes())

    def named(self, numbers: Longs) -> list[str]:
        return str(_joined(self._data.values, self._edges.values, numbers).data, "utf-8").split("\n")[:-1]


@kernel
def _new_ones(data: Bytes, starts: Longs, ends: Longs, numbers: Longs, known: int) -> tuple[Bytes, Longs]:
    """The first id with each number from `known` on, followed by END; and where each of those stops."""
    joined = np.empty(ends[-1] - starts[0] + len(starts), np.uint8)
    stops, size, count = np.empty(len(starts), np.int64), 0, 0
    for at, number in enumerate(numbers):
        if number == known + count:
            for byte in data[starts[at] : ends[at]]:
                joined[size], size = byte, size + 1
            joined[size], size = END, size + 1
            stops[count], count = size, count + 1
    return joined[:size], stops[:count]


@kernel
def _joined(data: Bytes, edges: Longs, numbers: Longs) -> Bytes:
    size = 0
    for number in numbers:
        size += edges[number + 1] - edges[number]
    joined, size = np.empty(size, np.uint8), 0
    for number in numbers:
        for byte in data[edges[number] : edges[number + 1]]:
            joined[size], size = byte, size + 1
    return joined
