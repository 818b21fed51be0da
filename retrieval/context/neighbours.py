"""Letting a record's neighbours in its thread speak for it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from retrieval.context.contexts import Contexts
from retrieval.index.postings import Occurrences
from retrieval.ranking import Reach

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
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, values)


class Links:
    """Weighted links from a record's main passage, the giver, to every passage of its neighbours."""

    def __init__(
        self,
        contexts: Contexts,
        reach: Reach,
        eligible: NDArray[np.bool_],
        documents: NDArray[np.int32],
        arrived: NDArray[np.bool_],
    ) -> None:
        """`documents` gives each passage's. A document's passages stand together, the main one first."""
        sizes = np.bincount(documents[arrived], minlength=len(eligible))
        mains = np.zeros(len(eligible), np.intp)
        owners, firsts = np.unique(documents, return_index=True)
        mains[owners] = firsts
        givers, receivers, weights = [], [], []
        for offset, weight in reach:
            receiving, giving = contexts.pairs(eligible, offset)
            counts = sizes[receiving] * (sizes[giving] > 0)  # a record may have no vector
            givers.append(mains[giving].repeat(counts))
            receivers.append(runs(mains[receiving], counts))
            weights.append(np.full(counts.sum(), weight))
        order = np.concatenate(givers).argsort(kind="stable")
        self._givers = np.concatenate(givers)[order].astype(np.int32)
        self._receivers = np.concatenate(receivers)[order].astype(np.int32)
        self._weights = np.concatenate(weights)[order]
        self._starts = self._givers.searchsorted(np.arange(len(documents) + 1))
        self._passage_count = len(documents)
        self.weight_received = self.received(np.ones(len(documents)))

    def __len__(self) -> int:
        return len(self._givers)

    @property
    def nbytes(self) -> int:
        arrays = self._givers, self._receivers, self._weights, self._starts, self.weight_received
        return sum(array.nbytes for array in arrays)

    def received(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """For each passage, the weighted sum of its neighbours' values."""
        return np.asarray(
            np.bincount(self._receivers, self._weights * values[self._givers], self._passage_count)
        )

    def receivers_of(self, givers: NDArray[np.intp]) -> NDArray[np.intp]:
        starts = self._starts[givers]
        return self._receivers[runs(starts, self._starts[givers + 1] - starts)].astype(np.intp)

    def givers_to(self, receivers: NDArray[np.intp]) -> NDArray[np.intp]:
        wanted = np.zeros(self._passage_count, np.bool_)
        wanted[receivers] = True
        return self._givers[wanted[self._receivers]].astype(np.intp)

    def shared(self, found: Occurrences) -> Occurrences:
        """As if each passage also held its neighbours' tokens, each counting for the link's weight."""
        starts = self._starts[found.passages]
        sizes = self._starts[found.passages + 1] - starts
        links = runs(starts, sizes)
        rows = found.tokens * self._passage_count
        cells = np.concatenate([rows + found.passages, rows.repeat(sizes) + self._receivers[links]])
        counts = np.concatenate([found.counts, found.counts.repeat(sizes) * self._weights[links]])
        cells, counts = sums_by_key(cells, counts)
        tokens = cells // self._passage_count
        return Occurrences(tokens, cells - tokens * self._passage_count, counts)
