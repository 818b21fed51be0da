"""For each fragment of a table, the row ranges of each scope, so that a scope is read without a scan."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cluster.store.entries import runs
from cluster.store.table import ADDRESS, FRAGMENT_BITS, Snapshot, scan_fragments

Ranges = NDArray[np.int64]
"""Three rows: the scope's hash, the first address and the length of each range."""

NO_RANGES: Ranges = np.empty((3, 0), np.int64)


class FragmentMap:
    """Safe to share between threads. A fragment never changes, so each is read once."""

    def __init__(self) -> None:
        self.moved: frozenset[int] = frozenset()
        """The hashes of the scopes that have left for a dedicated table, as far as it has read."""
        self._ranges: dict[int, Ranges] = {}
        self._row_bytes: dict[int, float] = {}
        self._lock = threading.Lock()
        self._noting_moves = threading.Lock()  # a writer must not wait for the other

    def add(self, fragment: int, hashes: NDArray[np.int64]) -> None:
        """Spare a writer from reading its own fragment."""
        self._keep(fragment, _ranges_of(hashes, np.arange(len(hashes)) + (fragment << FRAGMENT_BITS)))

    def update(self, snapshot: Snapshot) -> None:
        if not self._ranges.keys() >= set(snapshot.fragment_ids()):
            self.ranges(snapshot)

    def known_hashes(self, snapshot: Snapshot, after_fragment: int) -> NDArray[np.int64] | None:
        """The scopes in the later fragments, or None unless all of those have been read. Never blocks."""
        ranges = self._known([number for number in snapshot.fragment_ids() if number > after_fragment])
        return None if ranges is None else ranges[0]

    def addresses(self, snapshot: Snapshot, hashes: Sequence[int], after_fragment: int) -> NDArray[np.intp]:
        """These scopes' rows in the later fragments, but not the leftovers of one that has moved."""
        ranges, wanted = self.ranges(snapshot, after_fragment), [h for h in hashes if h not in self.moved]
        # `isin` is slow to start.
        _, starts, lengths = ranges[
            :, ranges[0] == wanted[0] if len(wanted) == 1 else np.isin(ranges[0], wanted)
        ]
        return runs(starts, lengths)

    def ranges(self, snapshot: Snapshot, after_fragment: int = -1) -> Ranges:
        present = snapshot.fragment_ids()
        wanted = [number for number in present if number > after_fragment]
        if (known := self._known(wanted)) is not None:
            return known
        with self._lock:
            found: defaultdict[int, list[Ranges]] = defaultdict(list)
            unknown = [number for number in wanted if number not in self._ranges]
            for rows in scan_fragments(snapshot, unknown, ["scope_hash", ADDRESS]):
                batch = _ranges_of(rows["scope_hash"].to_numpy(), rows[ADDRESS].to_numpy().astype(np.int64))
                for number in np.unique(numbers := batch[1] >> FRAGMENT_BITS).tolist():
                    found[number].append(batch[:, numbers == number])
            for number in unknown:
                self._keep(number, np.concatenate([NO_RANGES, *found[number]], axis=1))
            for merged in set(self._ranges).difference(present):
                if merged < max(present):
                    del self._ranges[merged]
                    self._row_bytes.pop(merged, None)
            return np.concatenate([self._ranges[number] for number in wanted], axis=1)

    def stored_bytes(self, snapshot: Snapshot, addresses: NDArray[Any]) -> NDArray[np.float64]:
        """Each row's size, as the mean of its fragment, or 0 if that is gone."""
        numbers, indexes = np.unique(addresses >> FRAGMENT_BITS, return_inverse=True)
        return np.array([self._mean_row_bytes(snapshot, number) for number in numbers.tolist()])[indexes]

    def _known(self, fragments: list[int]) -> Ranges | None:
        try:
            return np.concatenate([NO_RANGES, *map(self._ranges.__getitem__, fragments)], axis=1)
        except KeyError:
            return None

    def _mean_row_bytes(self, snapshot: Snapshot, number: int) -> float:
        if (mean := self._row_bytes.get(number)) is None:
            if (fragment := snapshot.get_fragment(number)) is None:
                return 0.0
            size = sum(file.file_size_bytes or 0 for file in fragment.metadata.files)
            mean = self._row_bytes[number] = size / fragment.metadata.physical_rows
        return mean

    def _keep(self, fragment: int, ranges: Ranges) -> None:
        if len(markers := ranges[0, ranges[0] < 0]):
            with self._noting_moves:
                self.moved |= frozenset((~markers).tolist())
        self._ranges[fragment] = ranges


def _ranges_of(hashes: NDArray[np.int64], addresses: NDArray[np.int64]) -> Ranges:
    begins = np.ones(len(hashes), np.bool_)
    begins[1:] = (hashes[1:] != hashes[:-1]) | (addresses[1:] != addresses[:-1] + 1)
    starts = begins.nonzero()[0]
    return np.stack([hashes[starts], addresses[starts], np.diff(starts, append=len(hashes))])
