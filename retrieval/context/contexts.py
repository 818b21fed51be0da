"""The thread, position, time and author of each of a scope's documents."""

from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from retrieval.context.authors import Authors
from retrieval.index.growable import Growable
from retrieval.index.sizes import deep_bytes, entry_bytes
from schemas.fields import microseconds

NONE = -1
LAST = np.iinfo(np.int64).max
# Big-endian, so that rows compare as bytes. The document comes last, and settles ties by order of writing.
SORT_KEY = np.dtype([("thread", ">u8"), ("position", ">u8"), ("time", ">u8"), ("document", ">u8")])
SORT_KEY_AS_BYTES = f"S{SORT_KEY.itemsize}"


class Contexts:
    def __init__(self) -> None:
        self.author_names = Authors()
        self._thread_numbers: dict[str, int] = {}
        self._threads = Growable(np.int32)
        self.times = Growable(np.int64)  # microseconds since 1970
        self.authors = Growable(np.int32)
        self._sort_keys = np.empty(0, SORT_KEY_AS_BYTES)  # sorted
        self._unmerged_keys: list[NDArray[Any]] = []
        self._thread_name_bytes = 0

    @property
    def nbytes(self) -> int:
        arrays = self._threads, self.times, self.authors, self._sort_keys, self._unmerged_keys
        return deep_bytes(arrays) + self._thread_name_bytes + self.author_names.nbytes

    def best_in_thread(
        self, scores: NDArray[np.float64], documents: NDArray[np.int32]
    ) -> NDArray[np.float64]:
        """For each passage, the best of the scores in its thread, or its own without one. None is negative."""
        threads, best = self._threads.values[documents], np.zeros(len(self._thread_numbers) + 1)
        np.maximum.at(best, threads, scores)
        best[NONE] = 0
        return np.asarray(np.maximum(best[threads], scores))

    def add(self, arrays: list[str]) -> None:
        """Appends the next documents' contexts, given as JSON arrays."""
        first, positions = len(self.times), Growable(np.int64)
        thread, author = self._thread_number, self.author_names.number
        for contexts in map(orjson.loads, arrays):
            self._threads.extend([thread(c["thread"]) if "thread" in c else NONE for c in contexts])
            self.times.extend([microseconds(c["time"]) for c in contexts])
            self.authors.extend([author(c["author"]) if "author" in c else NONE for c in contexts])
            positions.extend([c.get("position", LAST) for c in contexts])
        keys, threads = np.empty(len(positions), SORT_KEY), self._threads.values[first:]
        keys["thread"], keys["position"] = threads, positions.values
        keys["time"] = self.times.values[first:] + LAST // 2  # unsigned
        keys["document"] = np.arange(first, len(self.times))
        self._unmerged_keys.append(keys[threads != NONE].view(SORT_KEY_AS_BYTES))

    def _merge(self) -> None:
        """Sorts the added keys alone, and inserts them."""
        if self._unmerged_keys:
            added = np.sort(np.concatenate(self._unmerged_keys), kind="stable")  # quick on what is in order
            self._sort_keys = np.insert(self._sort_keys, self._sort_keys.searchsorted(added), added)
            self._unmerged_keys = []

    def _thread_number(self, thread: str) -> int:
        if thread not in self._thread_numbers:
            self._thread_numbers[thread] = len(self._thread_numbers)
            self._thread_name_bytes += entry_bytes(thread)
        return self._thread_numbers[thread]

    def pairs(self, eligible: NDArray[np.bool_], offset: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The eligible documents that have an eligible neighbour at that offset, and those neighbours."""
        self._merge()
        ordered = self._sort_keys.view(SORT_KEY)["document"].astype(np.intp)
        ordered = ordered[eligible[ordered]]
        earlier, later = ordered[: -abs(offset)], ordered[abs(offset) :]
        together = self._threads.values[earlier] == self._threads.values[later]
        earlier, later = earlier[together], later[together]
        return (earlier, later) if offset > 0 else (later, earlier)
