"""The vector channel's ranking: cosine over one scope's unit vectors. In a huge scope an index picks the candidates."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from retrieval.context.neighbours import NO_LINKS, NOBODY, Links
from retrieval.index.cosines import (
    BLENDED,
    FLOAT32_SLACK,
    PLAIN,
    SIGNALS,
    Axis,
    Centre,
    blend,
    cosines_with,
    mean_of,
    products_with,
)
from retrieval.index.cutting import list_scores, rank
from retrieval.index.growable import Growable
from retrieval.index.passage_index import PassageIndex
from retrieval.index.scoring import ByPassage, Moments, Scored, Sparse
from retrieval.index.stored_vectors import Matrix, Rows, StoredVectors, VectorTable
from retrieval.index.views import NO_PASSAGE, IndexView
from retrieval.kernels import Bools, Floats, Ints, Longs
from retrieval.query import ChannelQuery
from retrieval.ranking import Measurements, Ranking
from schemas.families import Channel

CANDIDATES_PER_RESULT = 1.5  # the index's distances are rounded
MOST_PASSAGES_ALLOWED_FOR = 4  # of one artifact among the candidates
FEWEST_OF_AN_AUTHOR = 50  # records; the mean of fewer is mostly their subjects
LEAST_SHARE_OF_AN_AUTHOR = 0.05  # of the records, which bounds how many authors' products are kept
LEAST_AXIS = 0.02  # the length under which an author is no different from the scope
MOST_OF_AN_AUTHOR = 512  # that their mean is taken from


def l2_distance(cosine: float) -> float:
    return math.sqrt(2 - 2 * cosine)


class _Block(NamedTuple):
    """Some passages, and the vectors that their scores depend on."""

    passages: Rows
    rows: Rows
    """The passage of each row of the matrix."""
    matrix: Matrix
    around: Longs
    """As `Links.around` gives it, but as positions in the matrix."""

    @property
    def nbytes(self) -> int:
        """Without a matrix that is the index's own."""
        return sum([array.nbytes for array in self if array is not self.matrix or array.base is None])


class _Frame(NamedTuple):
    """What the cosines of one block are centred by."""

    centre: Centre
    axis: Axis | None

    def for_block(self, block: _Block) -> _Frame:
        axis = self.axis and Axis(self.axis.vector, products_with(block.matrix, self.axis.vector))
        return _Frame(Centre.of(block.matrix, self.centre.mean), axis)


class VectorIndex(PassageIndex[Matrix]):
    def __init__(self, width: int) -> None:
        super().__init__()
        self._matrix = Growable(np.float32, width)  # the vectors of the passages after the stored ones
        self._stored: StoredVectors | None = None

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._matrix.nbytes + (self._stored.nbytes if self._stored else 0)

    @property
    def is_large(self) -> bool:
        return self._stored is not None or super().is_large

    def _select(self, passages: Matrix, wanted: Bools) -> Matrix:
        return passages.reshape(len(wanted), -1)[wanted]

    def _add(self, passages: Matrix) -> None:
        self._matrix.extend(passages)

    def attach_table(self, table: VectorTable, seq: int, documents: Ints, parts: Rows) -> None:
        """Replaces the vectors up to `seq` by the table's rows. The index then serves no earlier number."""
        is_stored = np.zeros(len(self.timeline), np.bool_)
        is_stored[documents] = True
        later = (self.arrivals.values > seq) & ~is_stored[self.documents.values]
        matrix = self._matrix.values[later[len(later) - len(self._matrix) :]]
        self.documents.replace(documents, self.documents.values[later])
        self.parts.replace(parts, self.parts.values[later])
        # Not at `seq`, or a search that is already under way would see none of them.
        self.arrivals.replace(np.zeros(len(parts), np.int64), self.arrivals.values[later])
        self.first_passages.replace(np.full(len(is_stored), NO_PASSAGE))
        mains = (self.parts.values == 0).nonzero()[0]
        self.first_passages.values[self.documents.values[mains]] = mains
        self._matrix.replace(matrix)
        self._stored = StoredVectors(table, len(parts), int(np.count_nonzero(is_stored)))
        self._views = {}

    def search(self, channel: Channel, vector: Matrix, query: ChannelQuery, seq: int) -> Ranking:
        corpus = self.view(channel, seq, query.clock)
        links = corpus.links(query.vector_neighbours) or NO_LINKS
        listing = None
        if query.distribution_ids:
            listing = corpus.listing(self.timeline.heads_of(query.distribution_ids, corpus.eligible))
        searched = self.passing(corpus, None if listing else query.where)
        sample = functools.partial(corpus.derived, ("sample", id(links)), lambda: self._sample(corpus, links))
        frame = self._frame(corpus, query, sample(), id(links)) if query.centred and corpus.size else None
        if self._stored is None and listing is None:
            block, own_frame = sample(), frame
        else:
            asked = (
                listing.passages
                if listing
                else self._candidates(corpus, searched.passages, vector, query, frame)
            )
            block = self._block(np.unique(asked), links, self._vectors_at)
            own_frame = frame and frame.for_block(block)
        table = _scores(block, vector, own_frame, links, query)

        def moments() -> Moments:
            drawn = sample()
            scores = (table if drawn is block else _scores(drawn, vector, frame, links, query))[BLENDED]
            if self._stored is None:
                return Moments.of(scores, self.documents.values, corpus.live)
            found = Moments.of(scores, self.documents.values[drawn.passages], corpus.live[drawn.passages])
            return found._replace(size=corpus.size)

        is_adjusted = frame is not None or links is not NO_LINKS
        scored = _scored(block, table, len(self.parts), searched.passages, moments, is_adjusted, links, query)
        if listing:
            return list_scores(self, corpus, listing, scored, query)
        return rank(self, channel, corpus, searched, scored, query)

    def _sample(self, corpus: IndexView, links: Links) -> _Block:
        """What stands for the scope in the statistics: all of it, or some heads of a huge one."""
        if (stored := self._stored) is None:
            everything = np.arange(len(self.parts))
            return _Block(
                everything, everything, self._matrix.values, links.around(everything, links.offsets)
            )
        sampled = stored.sampled(len(corpus.eligible))
        passages = np.sort(corpus.listing(sampled[corpus.eligible[sampled]]).passages)
        return self._block(passages, links, functools.partial(self._vectors_at, keeps=True))

    def _block(self, passages: Rows, links: Links, vectors_at: Callable[[Rows], Matrix]) -> _Block:
        around = links.around(passages, links.offsets)
        rows = np.unique(around[around != NOBODY])
        return _Block(
            passages, rows, vectors_at(rows), np.where(around == NOBODY, NOBODY, rows.searchsorted(around))
        )

    def _vectors_at(self, rows: Rows, keeps: bool = False) -> Matrix:
        """Of sorted rows."""
        if (stored := self._stored) is None:
            return np.asarray(self._matrix.values[rows])
        older, newer = np.split(rows, [rows.searchsorted(stored.count)])
        vectors = stored.keep(older) if keeps else stored.take(older)
        return np.concatenate([vectors, self._matrix.values[newer - stored.count]]) if len(newer) else vectors

    def _frame(self, corpus: IndexView, query: ChannelQuery, sample: _Block, key: int) -> _Frame:
        """For the sample."""

        def centred() -> Centre:
            return Centre.of(sample.matrix, mean_of(sample.matrix, corpus.counted.take(sample.rows)))

        centre, authors = corpus.derived(("centre", key), centred), self.timeline.contexts.author_names
        if not query.wants_signals or not (named := authors.mentions_in(query.text)):
            return _Frame(centre, None)
        author = next(iter(named))
        axis = corpus.derived(
            ("axis", key, author), lambda: self._author_axis(corpus, author, sample, centre.mean)
        )
        return _Frame(centre, axis)

    def _author_axis(self, corpus: IndexView, author: int, sample: _Block, mean: Matrix) -> Axis | None:
        """What an author's records share beyond the mean, such as that name."""
        is_theirs = (
            self.timeline.contexts.authors.values.take(self.documents.values.take(sample.rows)) == author
        )
        theirs = (corpus.counted.take(sample.rows) & is_theirs).nonzero()[0]
        if len(theirs) < max(FEWEST_OF_AN_AUTHOR, LEAST_SHARE_OF_AN_AUTHOR * len(sample.rows)):
            return None
        taken = np.zeros(len(sample.rows), np.bool_)
        taken[theirs[:: math.ceil(len(theirs) / MOST_OF_AN_AUTHOR)]] = True
        own = mean_of(sample.matrix, taken)
        own -= mean * (float(own @ mean) / max(float(mean @ mean), FLOAT32_SLACK))
        if (length := math.sqrt(own @ own)) < LEAST_AXIS:
            return None
        return Axis(own / length, products_with(sample.matrix, own / length))

    def _candidates(
        self, corpus: IndexView, passing: Bools, vector: Matrix, query: ChannelQuery, frame: _Frame | None
    ) -> Rows:
        """The passages that get a score in a huge scope: the likely, the one asked about, and all not yet stored."""
        stored, towards = self._stored, vector
        assert stored is not None
        if frame:
            axis = frame.axis and frame.axis.vector
            towards = vector - frame.centre.mean - (0 if axis is None else axis * (vector @ axis))
        each = min(MOST_PASSAGES_ALLOWED_FOR, len(passing) / len(corpus.eligible))
        count = math.ceil(query.depth * CANDIDATES_PER_RESULT * max(1, each))
        nearest = stored.nearest(towards, count, passing)
        # A few long texts may hold all the nearest passages.
        while len(nearest) == count and len(np.unique(self.documents.values[nearest])) < query.depth:
            nearest = stored.nearest(towards, count := count * MOST_PASSAGES_ALLOWED_FOR, passing)
        wanted = [np.arange(stored.count, len(passing)), nearest]
        if query.why:
            wanted.append(corpus.listing(self.timeline.heads_of([query.why], corpus.eligible)).passages)
        if links := corpus.links(query.vector_neighbours):
            receivers = links.around(nearest[self.parts.values[nearest] == 0], -links.offsets)
            wanted.append(
                corpus.listing(self.documents.values[receivers[:, 1:][receivers[:, 1:] != NOBODY]]).passages
            )
        return np.concatenate(wanted)


def _scores(block: _Block, vector: Matrix, frame: _Frame | None, links: Links, query: ChannelQuery) -> Floats:
    """As `blend` gives them, for the block's passages."""
    cosines, offsets = cosines_with(block.matrix, vector), links.offsets.tolist()
    scores = frame.centre.centred(vector, cosines, frame.axis) if frame else cosines
    previous = 1 + offsets.index(-1) if -1 in offsets else 0
    return blend(scores, cosines, block.around, links.weights, previous, query.unrelated_cosine)


def _scored(
    block: _Block,
    table: Floats,
    passage_count: int,
    passing: Bools,
    moments: Callable[[], Moments],
    is_adjusted: bool,
    links: Links,
    query: ChannelQuery,
) -> Scored:
    names = SIGNALS[:1] if links is NO_LINKS else SIGNALS
    columns: list[ByPassage] = [table[BLENDED], table[PLAIN], table[-len(SIGNALS) :][: len(names)]]
    is_admitted = table[PLAIN] >= query.min_similarity
    if len(block.passages) == passage_count:
        admitted = (is_admitted & passing).nonzero()[0]
    else:
        admitted = block.passages[is_admitted & passing.take(block.passages)]
        columns = [Sparse(block.passages, np.asarray(own)) for own in columns]
    scores, cosines, signals = columns

    def shortfall(passages: Longs) -> str:
        return (
            f"it has a similarity of {cosines.take(passages).max():.3f}, and needs {query.min_similarity:g}"
        )

    def measure(passages: Longs) -> Measurements:
        return Measurements(names, signals.take(passages, axis=-1).astype(np.float32))

    plain = cosines if is_adjusted else None
    return Scored(
        scores,
        admitted,
        moments,
        shortfall,
        None,
        plain,
        1,
        measure if query.wants_signals else None,
        cosines,
    )
