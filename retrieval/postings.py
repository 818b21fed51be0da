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
    """Mostly five bytes for each pair of a token and a passage that holds it."""

    tokens: NDArray[np.int64]
    """Sorted."""
    starts: NDArray[np.int64]
    """Of each token's pairs, and then their end."""
    passages: NDArray[np.int32]
    counts: NDArray[Any]

    @classmethod
    def of(cls, keys: NDArray[np.int64]) -> "Segment":
        """A key for each occurrence: the token's number in the high bits, and the passage's in the low."""
        keys, counts = np.unique(keys, return_counts=True)
        tokens, starts = np.unique(keys >> PASSAGE_BITS, return_index=True)
        passages = (keys & PASSAGE_MASK).astype(np.int32)
        return cls(
            tokens,
            np.append(starts, len(keys)),
            passages,
            counts.astype(np.min_scalar_type(counts.max(initial=0))),
        )

    def followed_by(self, later: "Segment") -> "Segment":
        """Its passages all come after these."""
        if not len(self.tokens):
            return later
        places = self.starts[self.tokens.searchsorted(later.tokens, "right")].repeat(np.diff(later.starts))
        tokens = np.union1d(self.tokens, later.tokens)
        bounds = np.append(tokens, tokens[-1] + 1)
        starts = (
            self.starts[self.tokens.searchsorted(bounds)] + later.starts[later.tokens.searchsorted(bounds)]
        )
        counts = self.counts.astype(np.result_type(self.counts, later.counts), copy=False)
        return Segment(
            tokens,
            starts,
            np.insert(self.passages, places, later.passages),
            np.insert(counts, places, later.counts),
        )


class Occurrences(NamedTuple):
    """One element for each pair of an asked token and a passage that holds it, in the order asked."""

    tokens: NDArray[np.intp]
    """Positions in the list of asked tokens."""
    passages: NDArray[np.int64]
    counts: NDArray[Any]

    def only(self, wanted: NDArray[np.bool_]) -> "Occurrences":
        """In the wanted passages."""
        kept = wanted.take(self.passages).nonzero()[0]
        return Occurrences(self.tokens[kept], self.passages[kept], self.counts[kept])


EMPTY = Segment.of(np.empty(0, np.int64))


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
        self._recent = self._recent.followed_by(Segment.of(keys | (owners + len(self.lengths))))
        self.lengths.extend(np.bincount(owners, minlength=len(passages)))
        if len(self._recent.passages) * 16 > len(self._settled.passages):
            self._settled, self._recent = self._settled.followed_by(self._recent), EMPTY

    def find(self, tokens: Sequence[str]) -> Occurrences:
        numbers = [self._numbers.get(token, -1) for token in tokens]
        bounds = np.array([edge for number in numbers for edge in (number, number + 1)], np.int64)
        segments = [self._settled, self._recent] if len(self._recent.tokens) else [self._settled]
        edges = [segment.starts[segment.tokens.searchsorted(bounds)].tolist() for segment in segments]
        passages, counts, sizes = [EMPTY.passages], [EMPTY.counts], [0] * len(tokens)
        for position in range(len(tokens)):
            for segment, places in zip(segments, edges, strict=True):
                start, end = places[2 * position], places[2 * position + 1]
                passages.append(segment.passages[start:end])
                counts.append(segment.counts[start:end])
                sizes[position] += end - start
        return Occurrences(
            np.arange(len(tokens)).repeat(sizes),
            np.concatenate(passages, dtype=np.int64),
            np.concatenate(counts, dtype=np.float64),
        )
