"""The thread, position, time and author of each of a scope's documents."""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from retrieval.context.authors import Authors
from retrieval.index.growable import Growable
from retrieval.index.sizes import deep_bytes, entry_bytes

NONE = -1
LAST = np.iinfo(np.int64).max
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# Big-endian, so that rows compare as bytes. The document comes last, and settles ties by order of writing.
PLACE = np.dtype([("thread", ">u8"), ("position", ">u8"), ("time", ">u8"), ("document", ">u8")])
PLACE_AS_BYTES = f"S{PLACE.itemsize}"


def microseconds(time: str) -> int:
    return (datetime.fromisoformat(time) - EPOCH) // MICROSECOND


class Contexts:
    def __init__(self) -> None:
        self.author_names = Authors()
        self._thread_numbers: dict[str, int] = {}
        self._threads = Growable(np.int32)
        self._times = Growable(np.int64)
        self._authors = Growable(np.int32)
        self._places = np.empty(0, PLACE_AS_BYTES)  # sorted
        self._unmerged_places: list[NDArray[Any]] = []
        self._thread_name_bytes = 0

    @property
    def nbytes(self) -> int:
        arrays = self._threads, self._times, self._authors, self._places, self._unmerged_places
        return deep_bytes(arrays) + self._thread_name_bytes + self.author_names.nbytes

    @property
    def times(self) -> NDArray[np.int64]:
        """In microseconds since 1970."""
        return self._times.values

    def written_by(self, authors: list[int]) -> NDArray[np.bool_]:
        named = np.zeros(len(self.author_names) + 1, np.bool_)  # the last stands for NONE
        named[authors] = True
        return named.take(self._authors.values)

    def add(self, arrays: list[str]) -> None:
        """The next documents' contexts, in JSON arrays."""
        first, positions = len(self._times), Growable(np.int64)
        for contexts in map(orjson.loads, arrays):
            self._threads.extend(
                [self._thread_number(c["thread"]) if "thread" in c else NONE for c in contexts]
            )
            self._times.extend([microseconds(c["time"]) for c in contexts])
            self._authors.extend(
                [self.author_names.number(c["author"]) if "author" in c else NONE for c in contexts]
            )
            positions.extend([c.get("position", LAST) for c in contexts])
        places, threads = np.empty(len(positions), PLACE), self._threads.values[first:]
        places["thread"], places["position"] = threads, positions.values
        places["time"] = self.times[first:] + LAST // 2  # unsigned
        places["document"] = np.arange(first, len(self._times))
        self._unmerged_places.append(places[threads != NONE].view(PLACE_AS_BYTES))

    def _merge(self) -> None:
        """Only the added places are sorted."""
        if self._unmerged_places:
            added = np.sort(np.concatenate(self._unmerged_places), kind="stable")  # quick on what is in order
            self._places = np.insert(self._places, self._places.searchsorted(added), added)
            self._unmerged_places = []

    def _thread_number(self, thread: str) -> int:
        if thread not in self._thread_numbers:
            self._thread_numbers[thread] = len(self._thread_numbers)
            self._thread_name_bytes += entry_bytes(thread)
        return self._thread_numbers[thread]

    def passing(self, thread: str | None, since: int | None, until: int | None) -> NDArray[np.bool_]:
        passing = (self.times >= (-LAST if since is None else since)) & (
            self.times < (LAST if until is None else until)
        )
        if thread is not None:
            passing &= self._threads.values == self._thread_numbers.get(thread, len(self._thread_numbers))
        return passing

    def pairs(self, eligible: NDArray[np.bool_], offset: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The eligible documents that have an eligible neighbour at that offset, and those neighbours."""
        self._merge()
        ordered = self._places.view(PLACE)["document"].astype(np.intp)
        ordered = ordered[eligible[ordered]]
        earlier, later = ordered[: -abs(offset)], ordered[abs(offset) :]
        together = self._threads.values[earlier] == self._threads.values[later]
        earlier, later = earlier[together], later[together]
        return (earlier, later) if offset > 0 else (later, earlier)
