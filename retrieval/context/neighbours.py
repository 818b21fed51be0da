"""Counting the tokens and scores of a record's neighbours in its thread towards its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from retrieval.context.contexts import Contexts
from retrieval.index.postings import Occurrences
from retrieval.query import Window

# Up to here a table with a slot for every possible key is quicker than sorting the keys.
SLOTS_PER_KEY = 16


def runs(starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.intp]:
    """The ranges from each start, of each size, one after another."""
    return np.asarray(np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes))


def sums_by_key(keys: NDArray[np.intp], values: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """The distinct keys in order, and the sum of each one's values, which are positive."""
    if keys.max(initial=0) < SLOTS_PER_KEY * len(keys):
        table = np.bincount(keys, values)
        distinct = (table > 0).nonzero()[0]
        return distinct, table[distinct]
    distinct, positions = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(positions, values)


class Links:
    """Weighted links from a record's main passage, the source, to every passage of its neighbours."""

    def __init__(
        self,
        contexts: Contexts,
        window: Window,
        eligible: NDArray[np.bool_],
        documents: NDArray[np.int32],
        arrived: NDArray[np.bool_],
    ) -> None:
        """`documents` has each passage's document. A document's passages stand together, the main one first."""
        sizes = np.bincount(documents[arrived], minlength=len(eligible))
        mains = np.zeros(len(eligible), np.intp)
        owners, firsts = np.unique(documents, return_index=True)
        mains[owners] = firsts
        sources, targets, weights = [], [], []
        for offset, weight in window:
            receiving, giving = contexts.pairs(eligible, offset)
            counts = sizes[receiving] * (sizes[giving] > 0)  # a record may have no vector
            sources.append(mains[giving].repeat(counts))
            targets.append(runs(mains[receiving], counts))
            weights.append(np.full(counts.sum(), weight))
        order = np.concatenate(sources).argsort(kind="stable")
        self._sources = np.concatenate(sources)[order].astype(np.int32)
        self._targets = np.concatenate(targets)[order].astype(np.int32)
        self._weights = np.concatenate(weights)[order]
        self._starts = self._sources.searchsorted(np.arange(len(documents) + 1))
        self._passage_count = len(documents)
        self.weight_received = self.received(np.ones(len(documents)))

    def __len__(self) -> int:
        return len(self._sources)

    @property
    def nbytes(self) -> int:
        arrays = self._sources, self._targets, self._weights, self._starts, self.weight_received
        return sum(array.nbytes for array in arrays)

    def received(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """For each passage, the weighted sum of its neighbours' values."""
        return np.asarray(
            np.bincount(self._targets, self._weights * values[self._sources], self._passage_count)
        )

    def targets_of(self, sources: NDArray[np.intp]) -> NDArray[np.intp]:
        starts = self._starts[sources]
        return self._targets[runs(starts, self._starts[sources + 1] - starts)].astype(np.intp)

    def sources_of(self, targets: NDArray[np.intp]) -> NDArray[np.intp]:
        wanted = np.zeros(self._passage_count, np.bool_)
        wanted[targets] = True
        return self._sources[wanted[self._targets]].astype(np.intp)

    def shared(self, found: Occurrences) -> Occurrences:
        """The occurrences if each passage also held its neighbours' tokens, weighted by the links."""
        starts = self._starts[found.passages]
        sizes = self._starts[found.passages + 1] - starts
        links = runs(starts, sizes)
        rows = found.tokens * self._passage_count
        cells = np.concatenate([rows + found.passages, rows.repeat(sizes) + self._targets[links]])
        counts = np.concatenate([found.counts, found.counts.repeat(sizes) * self._weights[links]])
        cells, counts = sums_by_key(cells, counts)
        tokens = cells // self._passage_count
        return Occurrences(tokens, cells - tokens * self._passage_count, counts)
