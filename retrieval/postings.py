"""An inverted index that takes small additions cheaply."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from retrieval.growable import Growable

PASSAGE_BITS = 32
PASSAGE_MASK = (1 << PASSAGE_BITS) - 1
PYTHON_BYTES_PER_TOKEN = 120  # measured: the string, its number and a dictionary slot


class Segment(NamedTuple):
    keys: NDArray[np.int64]
    """Sorted; a token's number in the high bits and a passage's in the low."""
    counts: NDArray[np.int32]

    def merged_with(self, other: "Segment") -> "Segment":
        places = np.searchsorted(self.keys, other.keys)
        return Segment(np.insert(self.keys, places, other.keys), np.insert(self.counts, places, other.counts))


class Occurrences(NamedTuple):
    """One element for each pair of an asked token and a passage that holds it, in the order asked."""

    tokens: NDArray[np.intp]
    """Positions in the list of asked tokens."""
    passages: NDArray[np.int64]
    counts: NDArray[Any]


EMPTY = Segment(np.empty(0, np.int64), np.empty(0, np.int32))


class Postings:
    """Additions go to a small segment, which joins the large one when it has grown to a sixteenth of it."""

    def __init__(self) -> None:
        self.lengths = Growable(np.int32)
        self._numbers: dict[str, int] = {}
        self._settled = self._recent = EMPTY

    @property
    def nbytes(self) -> int:
        arrays = (*self._settled, *self._recent, self.lengths)
        return sum(array.nbytes for array in arrays) + len(self._numbers) * PYTHON_BYTES_PER_TOKEN

    def add(self, passages: pa.Array) -> None:
        """Each passage is its tokens, joined by spaces."""
        split = pc.split_pattern(passages, " ")
        tokens = split.flatten()
        real = pc.not_equal(tokens, "")  # a passage without tokens splits into one empty string
        owners = pc.list_parent_indices(split).filter(real).to_numpy()
        encoded = tokens.filter(real).dictionary_encode()
        numbers = [
            self._numbers.setdefault(token, len(self._numbers)) for token in encoded.dictionary.to_pylist()
        ]
        keys = np.array(numbers, np.int64)[encoded.indices.to_numpy()] << PASSAGE_BITS
        keys, counts = np.unique(keys | (owners + len(self.lengths)), return_counts=True)
        self.lengths.extend(np.bincount(owners, minlength=len(passages)))
        self._recent = self._recent.merged_with(Segment(keys, counts.astype(np.int32)))
        if len(self._recent.keys) * 16 > len(self._settled.keys):
            self._settled, self._recent = self._settled.merged_with(self._recent), EMPTY

    def find(self, tokens: Sequence[str]) -> Occurrences:
        numbers = [self._numbers.get(token, -1) for token in tokens]
        bounds = np.array([edge << PASSAGE_BITS for n in numbers for edge in (n, n + 1)], np.int64)
        segments = [self._settled, self._recent] if len(self._recent.keys) else [self._settled]
        edges = [segment.keys.searchsorted(bounds).tolist() for segment in segments]
        keys, counts, sizes = [EMPTY.keys], [EMPTY.counts], [0] * len(tokens)
        for position in range(len(tokens)):
            for segment, places in zip(segments, edges, strict=True):
                start, end = places[2 * position], places[2 * position + 1]
                keys.append(segment.keys[start:end])
                counts.append(segment.counts[start:end])
                sizes[position] += end - start
        return Occurrences(
            np.arange(len(tokens)).repeat(sizes), np.concatenate(keys) & PASSAGE_MASK, np.concatenate(counts)
        )
