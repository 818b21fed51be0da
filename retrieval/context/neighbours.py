"""Counting the tokens and scores of a record's neighbours in its thread towards its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from retrieval.context.contexts import Contexts
from retrieval.index.postings import Occurrences
from retrieval.query import Window

# Up to here a table with a slot for every possible key is quicker than sorting the keys.
SLOTS_PER_KEY = 16
COMMON_SHARE, FEWEST_COMMON = 1 / 4, 100  # of the passages, from which a token is not shared
FARTHEST = 4  # neighbour, either way


def place_bits(*offsets: int) -> int:
    """A set of places in a thread, as offsets from a record."""
    return sum(1 << offset + FARTHEST for offset in offsets)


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
        sources, targets, weights, offsets = [], [], [], []
        for offset, weight in window:
            receiving, giving = contexts.pairs(eligible, offset)
            counts = sizes[receiving] * (sizes[giving] > 0)  # a record may have no vector
            sources.append(mains[giving].repeat(counts))
            targets.append(runs(mains[receiving], counts))
            weights.append(np.full(counts.sum(), weight))
            offsets.append(np.full(counts.sum(), offset, np.int8))
        order = np.concatenate(sources).argsort(kind="stable")
        self._sources = np.concatenate(sources)[order].astype(np.int32)
        self._targets = np.concatenate(targets)[order].astype(np.int32)
        self._weights = np.concatenate(weights)[order]
        from_target = np.concatenate(offsets)[order]
        self._bit_factors = np.exp2(from_target, dtype=np.float32)
        self._previous = np.full(len(documents), -1, np.int32)
        self._previous[self._targets[from_target == -1]] = self._sources[from_target == -1]
        self._most_holders = max(FEWEST_COMMON, COMMON_SHARE * sizes[eligible].sum())
        self._starts = self._sources.searchsorted(np.arange(len(documents) + 1))
        self._passage_count = len(documents)
        self.weight_received = self.received(np.ones(len(documents)))

    def __len__(self) -> int:
        return len(self._sources)

    @property
    def nbytes(self) -> int:
        arrays = self._sources, self._targets, self._weights, self._starts, self.weight_received
        return sum(array.nbytes for array in (*arrays, self._bit_factors, self._previous))

    def received(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """For each passage, the weighted sum of its neighbours' values."""
        return np.asarray(
            np.bincount(self._targets, self._weights * values[self._sources], self._passage_count)
        )

    def of_the_previous(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """For each passage, the value of the record just before it, or 0."""
        return np.append(values, 0).take(self._previous)

    def targets_of(self, sources: NDArray[np.intp]) -> NDArray[np.intp]:
        starts = self._starts[sources]
        return self._targets[runs(starts, self._starts[sources + 1] - starts)].astype(np.intp)

    def sources_of(self, targets: NDArray[np.intp]) -> NDArray[np.intp]:
        wanted = np.zeros(self._passage_count, np.bool_)
        wanted[targets] = True
        return self._sources[wanted[self._targets]].astype(np.intp)

    def shared(self, found: Occurrences) -> Occurrences:
        """The occurrences if each passage also held its neighbours' tokens, weighted by the links."""
        return self._spread(found, self._weights)

    def whereabouts(self, held: Occurrences) -> Occurrences:
        """What each passage or its neighbours hold. In place of a count, it has the `place_bits` of the holders."""
        return self._spread(
            held._replace(counts=np.full(len(held.counts), float(place_bits(0)))), self._bit_factors
        )

    def _spread(self, found: Occurrences, factors: NDArray[Any]) -> Occurrences:
        """Along each link, by its factor. A token that is nearly everywhere, such as a speaker's name, stays."""
        rare, common = found, None
        if (is_common := np.bincount(found.tokens) > self._most_holders).any():
            is_common = is_common[found.tokens]
            rare, common = found.where(~is_common), found.where(is_common)
        starts = self._starts[rare.passages]
        sizes = self._starts[rare.passages + 1] - starts
        links, rows = runs(starts, sizes), rare.tokens * self._passage_count
        cells = np.concatenate([rows + rare.passages, rows.repeat(sizes) + self._targets[links]])
        cells, counts = sums_by_key(
            cells, np.concatenate([rare.counts, rare.counts.repeat(sizes) * factors[links]])
        )
        tokens = cells // self._passage_count
        spread = Occurrences(tokens, cells - tokens * self._passage_count, counts)
        return Occurrences(*map(np.concatenate, zip(spread, common, strict=True))) if common else spread
