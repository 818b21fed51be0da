"""An inverted index that takes small additions cheaply. Tokens are kept only as hashes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retrieval.analysis.base import VARIANT_MARK
from retrieval.index.growable import Growable
from retrieval.index.hashing import Numbering, Strings
from retrieval.kernels import Bools, Bytes, Floats, Ints, Longs, Out, Table, kernel

NONE = -1
MOST_COUNTED = 255  # in one posting; a higher count goes on in the next
RECENT_SHARE = 1 / 16
NO_OWNERS = np.empty(0, np.int32)
SPACE = ord(" ")
TOKEN, PASSAGE, COUNT, EARLIER = range(4)  # the columns of the recent postings


class Occurrences(NamedTuple):
    """For each of some tokens or words, the passages that hold it."""

    edges: Longs
    """Where each one's passages start, and then where the last one's end."""
    passages: Ints
    counts: Floats


class Postings:
    """The settled ones lie token by token, at five bytes each. Recent ones are chained, until they are many."""

    def __init__(self, unsearched_opening: str | None = None) -> None:
        self.lengths = Growable(np.int32)
        self.fingerprints = Growable(np.int32)
        """Equal for passages with the same tokens."""
        self._unsearched = Strings.of(filter(None, [unsearched_opening])).hashes()
        self._tokens = Numbering()
        self._settled = np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.uint8)
        self._recent = Growable(np.int32, 4)
        self._newest = Growable(np.int32)  # each token's among the recent postings

    @property
    def nbytes(self) -> int:
        arrays = *self._settled, self._tokens, self._recent, self._newest, self.lengths, self.fingerprints
        return sum([array.nbytes for array in arrays])

    def add(self, passages: Strings) -> None:
        """Each passage is its tokens, joined by spaces."""
        starts, ends, edges = _split(*passages)
        hashes = Strings(passages.data, starts, ends).hashes()
        tokens, first, used = self._tokens.add(hashes), len(self.lengths), len(self._recent)
        lengths, fingerprints = _measured(passages.data, starts, hashes, edges, ord(VARIANT_MARK))
        self.lengths.extend(lengths)
        self.fingerprints.extend(fingerprints)
        recent, newest = self._recent.resize(used + len(tokens)), self._newest.resize(len(self._tokens), NONE)
        opening = int(self._tokens.find(self._unsearched).max(initial=NONE))
        recent = self._recent.resize(_post(tokens, edges, first, opening, recent, used, newest))
        if len(recent) > RECENT_SHARE * len(self._settled[1]):
            self._settled = _settled(*self._settled, recent, len(newest))
            self._recent, newest[:] = Growable(np.int32, 4), NONE

    def numbers_of(self, hashes: Longs) -> Longs:
        """Negative for a token that no passage has ever held."""
        return self._tokens.find(hashes)

    def find(
        self, tokens: Sequence[str], live: Bools, documents: Ints = NO_OWNERS
    ) -> tuple[Occurrences, Longs]:
        """In the live passages, in rising order; and how many hold each token, or how many of their `documents`."""
        numbers, recent = self.numbers_of(Strings.of(tokens).hashes()), self._recent.values
        edges, passages, counts, frequencies = _find(
            numbers, *self._settled, recent, self._newest.values, live, documents
        )
        return Occurrences(edges, passages, counts), frequencies


@kernel
def _split(data: Bytes, firsts: Longs, lasts: Longs) -> tuple[Longs, Longs, Longs]:
    """Where each token starts and ends, and the edges of the passages among the tokens."""
    most = (lasts[-1] - firsts[0]) // 2 + len(firsts) if len(firsts) else 0
    starts, ends, count = np.empty(most, np.int64), np.empty(most, np.int64), 0
    edges = np.empty(len(firsts) + 1, np.int64)
    for passage, start in enumerate(firsts):
        edges[passage] = count
        while start < lasts[passage]:
            end = start
            while end < lasts[passage] and data[end] != SPACE:
                end += 1
            if end > start:
                starts[count], ends[count], count = start, end, count + 1
            start = end + 1
    edges[-1] = count
    return starts[:count], ends[:count], edges


@kernel
def _measured(data: Bytes, starts: Longs, hashes: Longs, edges: Longs, mark: int) -> tuple[Ints, Ints]:
    """Each passage's length and fingerprint, without the tokens that begin with the mark."""
    lengths, fingerprints = np.empty(len(edges) - 1, np.int32), np.empty(len(edges) - 1, np.int32)
    for passage in range(len(lengths)):
        length = total = 0
        for token in range(edges[passage], edges[passage + 1]):
            if data[starts[token]] != mark:
                length, total = length + 1, total + (hashes[token] >> 32)
        lengths[passage], fingerprints[passage] = length, total & 0x7FFFFFFF
    return lengths, fingerprints


@kernel
def _post(
    tokens: Longs,
    edges: Longs,
    first: int,
    opening: int,
    recent: Out[Table[Ints]],
    used: int,
    newest: Out[Ints],
) -> int:
    """Returns how many rows of `recent` are used now."""
    for at in range(len(edges) - 1):
        start, end = edges[at], edges[at + 1]
        for token in tokens[start + (start < end and tokens[start] == opening) : end]:
            last = newest[token]
            if last != NONE and recent[last, PASSAGE] == first + at and recent[last, COUNT] < MOST_COUNTED:
                recent[last, COUNT] += 1
            else:
                recent[used, TOKEN], recent[used, PASSAGE] = token, first + at
                recent[used, COUNT], recent[used, EARLIER] = 1, last
                newest[token], used = used, used + 1
    return used


@kernel
def _settled(
    edges: Longs, passages: Ints, counts: Bytes, recent: Table[Ints], token_count: int
) -> tuple[Longs, Ints, Bytes]:
    """A counting sort puts each token's recent postings after its settled ones."""
    size = len(passages) + len(recent)
    all_passages, all_counts = np.empty(size, np.int32), np.empty(size, np.uint8)
    all_edges = np.empty(token_count + 1, np.int64)
    all_edges[:] = 0
    for row in range(len(recent)):
        all_edges[recent[row, TOKEN] + 1] += 1
    free = 0
    for token in range(token_count):
        if token + 1 < len(edges):
            for posting in range(edges[token], edges[token + 1]):
                all_passages[free], all_counts[free], free = passages[posting], counts[posting], free + 1
        all_edges[token + 1], free = free, free + all_edges[token + 1]
    for row in range(len(recent)):
        free = all_edges[recent[row, TOKEN] + 1]
        all_passages[free], all_counts[free] = recent[row, PASSAGE], recent[row, COUNT]
        all_edges[recent[row, TOKEN] + 1] += 1
    return all_edges, all_passages, all_counts


@kernel
def _find(
    tokens: Longs,
    starts: Longs,
    settled: Ints,
    settled_counts: Bytes,
    recent: Table[Ints],
    newest: Ints,
    live: Bools,
    documents: Ints,
) -> tuple[Longs, Ints, Floats, Longs]:
    edges, frequencies = np.empty(len(tokens) + 1, np.int64), np.empty(len(tokens), np.int64)
    edges[0], index = 0, np.uint32
    for at, token in enumerate(tokens):
        size = starts[token + 1] - starts[token] if 0 <= token < len(starts) - 1 else 0
        row = newest[token] if token >= 0 else NONE
        while row != NONE:
            size, row = size + 1, recent[row, EARLIER]
        edges[at + 1] = edges[at] + size
    passages, counts = np.empty(edges[-1], np.int32), np.empty(edges[-1], np.float64)
    start = kept = 0
    for at, token in enumerate(tokens):
        free = end = edges[at + 1]
        row = newest[token] if token >= 0 else NONE
        while row != NONE:  # from the back, since the chain runs from the newest
            free -= 1
            passages[free], counts[free], row = recent[row, PASSAGE], recent[row, COUNT], recent[row, EARLIER]
        # The settled ones are copied in one go, and all are then sifted where they lie.
        first = starts[token] if free > start else 0
        older, older_counts = (
            settled[first : first + free - start],
            settled_counts[first : first + free - start],
        )
        own, own_counts = passages[start:end], counts[start:end]
        for posting in range(min(len(older), len(own), len(older_counts), len(own_counts))):
            own[posting], own_counts[posting] = older[posting], older_counts[posting]
        last_passage = last_document = NONE
        frequency = 0
        for posting, passage in enumerate(own):
            if passage == last_passage:
                counts[kept - 1] += own_counts[posting]
            elif live[index(passage)]:
                passages[index(kept)], counts[index(kept)], kept = passage, own_counts[posting], kept + 1
                last_passage = passage
                if len(documents):
                    frequency += documents[index(passage)] != last_document  # its passages stand together
                    last_document = documents[index(passage)]
        frequencies[at] = frequency if len(documents) else kept - edges[at]
        start, edges[at + 1] = end, kept
    return edges, passages[:kept], counts[:kept], frequencies
