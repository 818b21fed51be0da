"""An inverted index that takes small additions cheaply."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from retrieval.analysis.base import VARIANT_MARK
from retrieval.index.growable import Growable

PASSAGE_BITS = 32
PASSAGE_MASK = (1 << PASSAGE_BITS) - 1
TOKENS_AT_ONCE = 4096  # a millisecond with the GIL


def hashes_of(tokens: Sequence[str]) -> NDArray[np.int64]:
    """Hashes stand for the tokens, which are not stored.

    Python's hash is SipHash with a random key for each process, so no text can be made to collide. Among a
    million tokens, a query's token meets another's 64 bits once in 10**13 times.
    """
    return np.fromiter(map(hash, tokens), np.int64, len(tokens))


class Segment(NamedTuple):
    """Mostly five bytes for each pair of a token and a passage that holds it, and twelve for each token."""

    tokens: NDArray[np.int64]  # as sorted hashes
    starts: NDArray[Any]  # where each token's pairs start, and then where the last one's end
    passages: NDArray[np.int32]
    counts: NDArray[Any]

    @classmethod
    def of(cls, tokens: NDArray[np.int64], keys: NDArray[np.int64]) -> "Segment":
        """A key for each occurrence: the token's position in the high bits, and the passage's number in the low."""
        keys, counts = np.unique(keys, return_counts=True)
        return cls(
            tokens,
            _starts(np.bincount(keys >> PASSAGE_BITS), len(keys)),
            (keys & PASSAGE_MASK).astype(np.int32),
            counts.astype(np.min_scalar_type(counts.max(initial=0))),
        )

    def followed_by(self, later: "Segment") -> "Segment":
        """Merges a segment whose passages all come after this one's."""
        if not len(self.tokens):
            return later
        at, after = self.tokens.searchsorted(later.tokens), self.tokens.searchsorted(later.tokens, "right")
        is_new, added = at == after, np.diff(later.starts)
        sizes = np.insert(np.diff(self.starts), at[is_new], 0)
        sizes[at + is_new.cumsum() - is_new] += added
        positions = self.starts[after].astype(np.intp).repeat(added)
        counts = self.counts.astype(np.result_type(self.counts, later.counts), copy=False)
        return Segment(
            np.insert(self.tokens, at[is_new], later.tokens[is_new]),
            _starts(sizes, len(self.passages) + len(later.passages)),
            np.insert(self.passages, positions, later.passages),
            np.insert(counts, positions, later.counts),
        )


def _starts(sizes: NDArray[Any], total: int) -> NDArray[Any]:
    starts = np.zeros(len(sizes) + 1, np.int32 if total < 2**31 else np.int64)
    np.cumsum(sizes, dtype=starts.dtype, out=starts[1:])
    return starts


class Occurrences(NamedTuple):
    """One element for each pair of an asked token and a passage that holds it, in the order asked."""

    tokens: NDArray[np.intp]  # positions in the list of asked tokens
    passages: NDArray[np.int64]
    counts: NDArray[Any]

    def only(self, wanted: NDArray[np.bool_]) -> "Occurrences":
        """The occurrences in the wanted passages."""
        return self.where(wanted.take(self.passages))

    def where(self, wanted: NDArray[np.bool_]) -> "Occurrences":
        rows = wanted.nonzero()[0]
        return Occurrences(self.tokens[rows], self.passages[rows], self.counts[rows])


_ITSELF_AND_NEXT = np.arange(2)
EMPTY = Segment.of(np.empty(0, np.int64), np.empty(0, np.int64))


class Postings:
    """Additions go to a small segment, which joins the large one when it has grown to a sixteenth of it."""

    def __init__(self, unsearched_opening: str | None = None) -> None:
        self.lengths = Growable(np.int32)
        self.fingerprints = Growable(np.int32)
        """Equal for passages with the same tokens."""
        self._unsearched_opening = unsearched_opening
        self._settled = self._recent = EMPTY

    @property
    def nbytes(self) -> int:
        arrays = (*self._settled, *self._recent, self.lengths, self.fingerprints)
        return sum(array.nbytes for array in arrays)

    def add(self, passages: pa.Array) -> None:
        """Each passage is its tokens, joined by spaces."""
        split = pc.split_pattern(passages, " ")
        tokens = split.flatten()
        real = pc.not_equal(tokens, "")  # a passage without tokens splits into one empty string
        owners = pc.list_parent_indices(split).filter(real).to_numpy()
        encoded = tokens.filter(real).dictionary_encode()
        hashes = np.empty(len(distinct := encoded.dictionary), np.int64)
        for start in range(0, len(distinct), TOKENS_AT_ONCE):
            some = distinct.slice(start, TOKENS_AT_ONCE).to_pylist()
            hashes[start : start + TOKENS_AT_ONCE] = hashes_of(some)
        indices = encoded.indices.to_numpy()
        counted = ~pc.starts_with(distinct, VARIANT_MARK).to_numpy(zero_copy_only=False)[indices]
        lengths = np.bincount(owners, counted, len(passages))
        fingerprints = np.bincount(owners, (hashes & PASSAGE_MASK)[indices] * counted, len(passages))
        if self._unsearched_opening:
            is_opening = np.diff(owners, prepend=-1) != 0
            searched = ~is_opening | (hashes != hash(self._unsearched_opening))[indices]
            indices, owners = indices[searched], owners[searched]
        used = np.bincount(indices, minlength=len(hashes)) > 0
        kept = np.unique(hashes[used])
        keys = kept.searchsorted(hashes)[indices] << PASSAGE_BITS | owners + len(self.lengths)
        self._recent = self._recent.followed_by(Segment.of(kept, keys))
        if len(self._recent.passages) * 16 > len(self._settled.passages):
            self._settled, self._recent = self._settled.followed_by(self._recent), EMPTY
        self.lengths.extend(lengths)
        self.fingerprints.extend(fingerprints % 2**31)

    def holds(self, hashes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether any passage has ever held each of these tokens."""
        held = np.zeros(len(hashes), np.bool_)
        for tokens in (self._settled.tokens, self._recent.tokens):
            if len(tokens):
                held |= tokens.take(tokens.searchsorted(hashes), mode="clip") == hashes
        return held

    def find(self, tokens: Sequence[str]) -> Occurrences:
        bounds = (hashes_of(tokens)[:, None] + _ITSELF_AND_NEXT).ravel()
        segments = [self._settled, self._recent] if len(self._recent.tokens) else [self._settled]
        edges = [segment.starts[segment.tokens.searchsorted(bounds)].tolist() for segment in segments]
        passages, counts, sizes = [EMPTY.passages], [EMPTY.counts], [0] * len(tokens)
        for position in range(len(tokens)):
            for segment, positions in zip(segments, edges, strict=True):
                start, end = positions[2 * position], positions[2 * position + 1]
                passages.append(segment.passages[start:end])
                counts.append(segment.counts[start:end])
                sizes[position] += end - start
        return Occurrences(
            np.arange(len(tokens)).repeat(sizes),
            np.concatenate(passages, dtype=np.int64),
            np.concatenate(counts, dtype=np.float64),
        )
