"""The thread, position, time and author of each of a scope's documents."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from retrieval.context.authors import Authors
from retrieval.index.growable import Growable
from retrieval.index.sizes import entry_bytes
from retrieval.kernels import Ints, Longs, kernel
from schemas.fields import microseconds_of_each

NONE = -1
NO_TIME = "1970-01-01T00:00:00Z"  # of an erasure
LAST = np.iinfo(np.int64).max


class Contexts:
    def __init__(self) -> None:
        self.author_names = Authors()
        self.threads = Growable(np.int32)
        self.times = Growable(np.int64)  # microseconds since 1970
        self.authors = Growable(np.int32)
        self._positions = Growable(np.int64)
        self._thread_numbers: dict[str | None, int] = {None: NONE}
        self._thread_name_bytes = 0
        self._ordered: tuple[int, Ints] = 0, np.empty(0, np.int32)  # how many documents, and their order

    @property
    def nbytes(self) -> int:
        parts = self.threads, self.times, self.authors, self._positions, self._ordered[1], self.author_names
        return sum([part.nbytes for part in parts]) + self._thread_name_bytes

    @property
    def thread_count(self) -> int:
        return len(self._thread_numbers) - 1

    def add(self, contexts: Sequence[dict[str, Any]]) -> None:
        """Appends the next documents'."""

        def column(key: str, default: object = None) -> list[Any]:
            return list(map(dict.get, contexts, repeat(key), repeat(default)))

        threads, authors, count = column("thread"), column("author"), len(contexts)
        for thread in dict.fromkeys(threads):
            if thread not in self._thread_numbers:
                self._thread_numbers[thread] = self.thread_count
                self._thread_name_bytes += entry_bytes(thread)
        numbers = {
            name: NONE if name is None else self.author_names.number(name) for name in dict.fromkeys(authors)
        }
        self.threads.extend(np.fromiter(map(self._thread_numbers.__getitem__, threads), np.int32, count))
        self.authors.extend(np.fromiter(map(numbers.__getitem__, authors), np.int32, count))
        self.times.extend(np.fromiter(microseconds_of_each(column("time", NO_TIME)), np.int64, count))
        self._positions.extend(np.fromiter(column("position", LAST), np.int64, count))

    def in_thread_order(self) -> Ints:
        """The documents that are in a thread: by thread, position, time, and then order of writing."""
        keys, (first, order) = (self.threads.values, self._positions.values, self.times.values), self._ordered
        if first < len(self.times):
            added = np.lexsort([column[first:] for column in reversed(keys)]) + first
            self._ordered = len(self.times), (order := _merged(order, added, *keys))
        return order

    def in_threads(self, threads: Ints) -> Ints:
        """Their documents."""
        return _in_threads(self.in_thread_order(), self.threads.values, threads)


@kernel
def _merged(order: Ints, added: Longs, threads: Ints, positions: Longs, times: Longs) -> Ints:
    """Both are sorted, and the added documents were written later."""
    merged, taken, size = np.empty(len(order) + len(added), np.int32), 0, 0
    for new in added:
        if threads[new] == NONE:
            continue
        low, high = taken, len(order)
        while low < high:
            middle = (low + high) // 2
            old = order[middle]
            if (threads[old], positions[old], times[old]) <= (threads[new], positions[new], times[new]):
                low = middle + 1
            else:
                high = middle
        for old in order[taken:low]:
            merged[size], size = old, size + 1
        merged[size], size, taken = new, size + 1, low
    for old in order[taken:]:
        merged[size], size = old, size + 1
    return merged[:size]


@kernel
def _in_threads(order: Ints, threads: Ints, wanted: Ints) -> Ints:
    """`wanted` are distinct."""
    documents, size = np.empty(len(order), np.int32), 0
    for thread in wanted:
        low, high = 0, len(order)
        while low < high:
            middle = (low + high) // 2
            if threads[order[middle]] < thread:
                low = middle + 1
            else:
                high = middle
        while low < len(order) and threads[order[low]] == thread:
            documents[size], size, low = order[low], size + 1, low + 1
    return documents[:size]
