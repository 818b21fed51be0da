"""Which rows of a shard's fragments belong to which scope, so that a scope is read without a scan."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cluster.store.table import ADDRESS, FRAGMENT_BITS, Snapshot, scan_fragments
from retrieval.context.neighbours import runs

Runs = NDArray[np.int64]
"""Three rows: the scope's hash, the first address and the length of each run of one scope's rows."""

NO_RUNS: Runs = np.empty((3, 0), np.int64)


class FragmentMap:
    """Safe to share between threads. A fragment never changes, so each is read once."""

    def __init__(self) -> None:
        self.moved: frozenset[int] = frozenset()
        """The hashes of the scopes that have left for a table of their own, as far as it has read."""
        self._runs: dict[int, Runs] = {}
        self._row_bytes: dict[int, float] = {}
        self._lock = threading.Lock()
        self._noting_moves = threading.Lock()  # a writer must not wait for the other

    def note(self, fragment: int, hashes: NDArray[np.int64]) -> None:
        """Spare a writer from reading its own fragment."""
        self._keep(fragment, _runs_of(hashes, np.arange(len(hashes)) + (fragment << FRAGMENT_BITS)))

    def known(self, fragments: Iterable[int]) -> Runs | None:
        """None unless all have been read. Never blocks."""
        try:
            return np.concatenate([NO_RUNS, *map(self._runs.__getitem__, fragments)], axis=1)
        except KeyError:
            return None

    def runs(self, snapshot: Snapshot, after_fragment: int = -1) -> Runs:
        present = snapshot.fragment_ids()
        wanted = [number for number in present if number > after_fragment]
        if (known := self.known(wanted)) is not None:
            return known
        with self._lock:
            found: defaultdict[int, list[Runs]] = defaultdict(list)
            unknown = [number for number in wanted if number not in self._runs]
            for rows in scan_fragments(snapshot, unknown, ["scope_hash", ADDRESS]):
                batch = _runs_of(rows["scope_hash"].to_numpy(), rows[ADDRESS].to_numpy().astype(np.int64))
                for number in np.unique(numbers := batch[1] >> FRAGMENT_BITS).tolist():
                    found[number].append(batch[:, numbers == number])
            for number in unknown:
                self._keep(number, np.concatenate([NO_RUNS, *found[number]], axis=1))
            for merged in set(self._runs).difference(present):
                if merged < max(present):
                    del self._runs[merged]
                    self._row_bytes.pop(merged, None)
            return np.concatenate([self._runs[number] for number in wanted], axis=1)

    def stored_bytes(self, snapshot: Snapshot, addresses: NDArray[Any]) -> NDArray[np.float64]:
        """Of each row, as the mean of its fragment. 0 if that is gone."""
        numbers, places = np.unique(addresses >> FRAGMENT_BITS, return_inverse=True)
        return np.array([self._mean_row_bytes(snapshot, number) for number in numbers.tolist()])[places]

    def _mean_row_bytes(self, snapshot: Snapshot, number: int) -> float:
        if (mean := self._row_bytes.get(number)) is None:
            if (fragment := snapshot.get_fragment(number)) is None:
                return 0.0
            facts = fragment.metadata
            size = sum(file.file_size_bytes or 0 for file in facts.files)
            mean = self._row_bytes[number] = size / facts.physical_rows
        return mean

    def _keep(self, fragment: int, own: Runs) -> None:
        if len(markers := own[0, own[0] < 0]):
            with self._noting_moves:
                self.moved |= frozenset((~markers).tolist())
        self._runs[fragment] = own


def addresses_in(among: Runs, hash_: int) -> NDArray[np.intp]:
    _, starts, lengths = among[:, among[0] == hash_]
    return runs(starts, lengths)


def _runs_of(hashes: NDArray[np.int64], addresses: NDArray[np.int64]) -> Runs:
    begins = np.ones(len(hashes), np.bool_)
    begins[1:] = (hashes[1:] != hashes[:-1]) | (addresses[1:] != addresses[:-1] + 1)
    starts = begins.nonzero()[0]
    return np.stack([hashes[starts], addresses[starts], np.diff(starts, append=len(hashes))])
