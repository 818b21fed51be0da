"""The vector channel's ranking: cosine over one scope's unit vectors. In a huge scope an index picks the candidates."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.context.neighbours import Links
from retrieval.index.cosines import FLOAT32_SLACK, Centre, cosines_with, mean_of, products_with
from retrieval.index.cutting import Scored, rank
from retrieval.index.growable import Growable
from retrieval.index.passage_index import IndexView, PassageIndex
from retrieval.index.stored_vectors import Matrix, Rows, StoredVectors, VectorTable
from retrieval.query import ChannelQuery
from retrieval.ranking import Floats, Ranking
from schemas.families import Channel

CANDIDATES_PER_RESULT = 1.5  # the index's distances are rounded
MOST_PASSAGES_ALLOWED_FOR = 4  # of one artifact among the candidates
FEWEST_OF_AN_AUTHOR = 50  # records; the mean of fewer is mostly their subjects
LEAST_SHARE_OF_AN_AUTHOR = 0.05  # of the records, which bounds how many authors' products are kept
LEAST_AXIS = 0.02  # the length under which an author is no different from the scope
MOST_OF_AN_AUTHOR = 512  # that their mean is taken from


def l2_distance(cosine: float) -> float:
    return math.sqrt(2 - 2 * cosine)


class _Sample(NamedTuple):
    documents: Rows
    rows: Rows
    """The stored passages that their scores depend on."""
    matrix: Matrix
    mean: Matrix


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

    def _select(self, passages: Matrix, wanted: NDArray[np.bool_]) -> Matrix:
        return passages.reshape(len(wanted), -1)[wanted]

    def _add(self, passages: Matrix) -> None:
        self._matrix.extend(passages)

    def attach_table(self, table: VectorTable, seq: int, documents: Rows, parts: Rows) -> None:
        """Replaces the vectors up to `seq` by the table's rows. The index then serves no earlier number."""
        is_stored = np.zeros(len(self.timeline.artifact_ids), np.bool_)
        is_stored[documents] = True
        later = (self.arrivals.values > seq) & ~is_stored[self.documents.values]
        matrix = self._matrix.values[later[len(later) - len(self._matrix) :]]
        self.documents.replace(documents, self.documents.values[later])
        self.parts.replace(parts, self.parts.values[later])
        # Not at `seq`, or a search that is already under way would see none of them.
        self.arrivals.replace(np.zeros(len(parts), np.int64), self.arrivals.values[later])
        self._matrix.replace(matrix)
        self._stored = StoredVectors(table, len(parts), int(np.count_nonzero(is_stored)))
        self._views.clear()

    def search(self, channel: Channel, vector: Matrix, query: ChannelQuery, seq: int) -> Ranking:
        corpus = self.view(channel, seq, query.clock)
        searched = self.passing(corpus, query.where)
        links = self.links(corpus, query.vector_neighbours)
        if self._stored is None:
            scores, cosines = self._score_all(corpus, vector, query)
            admitted, sample = cosines >= query.min_similarity, None
        else:
            needs_statistics = query.centred or query.wants_distribution
            sample = self._sample(self._stored, corpus, links) if needs_statistics else None
            axis, towards = None, vector
            if sample and query.centred:
                axis, _ = self._author_axis(corpus, query, sample.mean, sample) or (None, None)
                towards = vector - sample.mean - (0 if axis is None else axis * (vector @ axis))
            wanted = self._candidates(self._stored, corpus, searched.passages, towards, query, links)
            scores, cosines = self._score_some(self._stored, wanted, vector, axis, query, links, sample)
            admitted = np.zeros(len(scores), np.bool_)
            admitted[wanted] = cosines[wanted] >= query.min_similarity
        signals = _signals(query, scores, cosines, links) if query.wants_signals else {}
        if links:
            scores = (scores + links.received(scores)) / (1 + links.weight_received)

        def shortfall(passages: NDArray[np.intp]) -> str:
            return f"it has a similarity of {cosines[passages].max():.3f}, and needs {query.min_similarity:g}"

        plain = None if scores is cosines else cosines
        sampled = sample.documents if sample else None
        scored = Scored(
            scores, admitted, shortfall, None, plain, sampled, measured=signals, fingerprints=cosines
        )
        return rank(self, channel, corpus, searched, scored, query)

    def _author_axis(
        self, corpus: IndexView, query: ChannelQuery, mean: Matrix, sample: _Sample | None
    ) -> tuple[Matrix, Floats] | None:
        """What the records of the author whom the query names share beyond the mean, such as that name.

        It is a unit vector at right angles to the mean, and comes with its products with the vectors in memory.
        """
        contexts = self.timeline.contexts()
        if not query.wants_signals or not (named := contexts.author_names.mentions_in(query.text)):
            return None

        def axis() -> tuple[Matrix, Floats] | None:
            matrix, rows = (sample.matrix, sample.rows) if sample else (self._matrix.values, slice(None))
            is_theirs = contexts.authors.values[self.documents.values[rows]] == author
            theirs = (corpus.counted[rows] & is_theirs).nonzero()[0]
            if len(theirs) < max(FEWEST_OF_AN_AUTHOR, LEAST_SHARE_OF_AN_AUTHOR * len(matrix)):
                return None
            own = matrix[theirs[:: math.ceil(len(theirs) / MOST_OF_AN_AUTHOR)]].mean(axis=0)
            own -= mean * (own @ mean / max(mean @ mean, FLOAT32_SLACK))
            if (length := np.linalg.norm(own)) < LEAST_AXIS:
                return None
            return own / length, products_with(self._matrix.values, own / length) if len(
                self._matrix
            ) else np.empty(0)

        return corpus.derived(("axis", author := next(iter(named))), axis)

    def _score_all(self, corpus: IndexView, vector: Matrix, query: ChannelQuery) -> tuple[Floats, Floats]:
        """The scores, and the plain cosines."""
        matrix = self._matrix.values
        cosines = cosines_with(matrix, vector)
        if not (query.centred and corpus.size):
            return cosines, cosines
        centre = corpus.derived("centre", lambda: Centre.of(matrix, mean_of(matrix, corpus.counted)))
        if author := self._author_axis(corpus, query, centre.mean, None):
            return centre.beyond(author[0], vector, cosines, author[1]), cosines
        return centre.centred(vector, cosines), cosines

    def _candidates(
        self,
        stored: StoredVectors,
        corpus: IndexView,
        passing: NDArray[np.bool_],
        towards: Matrix,
        query: ChannelQuery,
        links: Links | None,
    ) -> Rows:
        """The passages that get a score: the likely ones, those asked about, and all that are not stored."""
        wanted = [np.arange(stored.count, len(passing))]
        if asked := [*(query.distribution_ids or ()), *filter(None, [query.why])]:
            wanted.append(self.passages_of(self.timeline.heads_of(asked, corpus.eligible)))
        if not query.distribution_ids:
            each = min(MOST_PASSAGES_ALLOWED_FOR, len(passing) / len(corpus.eligible))
            count = math.ceil(query.depth * CANDIDATES_PER_RESULT * max(1, each))
            nearest = stored.nearest(towards, count, passing)
            # A few long texts may hold all the nearest passages.
            while len(nearest) == count and len(np.unique(self.documents.values[nearest])) < query.depth:
                nearest = stored.nearest(towards, count := count * MOST_PASSAGES_ALLOWED_FOR, passing)
            wanted.append(nearest)
            if links:
                wanted.append(links.targets_of(nearest))
        return np.concatenate(wanted)

    def _score_some(
        self,
        stored: StoredVectors,
        wanted: Rows,
        vector: Matrix,
        axis: Matrix | None,
        query: ChannelQuery,
        links: Links | None,
        sample: _Sample | None,
    ) -> tuple[Floats, Floats]:
        """Like `_score_all`, with 0 for the passages that nothing wanted depends on."""
        rows = _stored_rows(stored, wanted, links)
        blocks: list[tuple[Rows | slice, Matrix]] = [
            (slice(stored.count, None), self._matrix.values),
            (rows, stored.take(rows)),
        ]
        cosines = np.zeros(len(self.parts))
        scores = np.zeros(len(self.parts)) if query.centred else cosines
        for positions, matrix in [*blocks, (sample.rows, sample.matrix)] if sample else blocks:
            cosines[positions] = cosines_with(matrix, vector)
            if sample and query.centred:
                centre = Centre.of(matrix, sample.mean)
                scores[positions] = (
                    centre.centred(vector, cosines[positions])
                    if axis is None
                    else centre.beyond(axis, vector, cosines[positions], cosines_with(matrix, axis))
                )
        return scores, cosines

    def _sample(self, stored: StoredVectors, corpus: IndexView, links: Links | None) -> _Sample:
        """A sample of the heads, which stands for the scope in the statistics."""

        def drawn() -> _Sample:
            heads = corpus.eligible.nonzero()[0]
            passages = self.passages_of(documents := heads[stored.are_sampled(heads)])
            matrix = stored.keep(rows := _stored_rows(stored, passages, links))
            later = passages[passages >= stored.count]
            vectors = np.concatenate([matrix, self._matrix.values[later - stored.count]])
            counted = corpus.counted[np.concatenate([rows, later])]
            return _Sample(documents, rows, matrix, mean_of(vectors, counted))

        return corpus.derived(("sample", links), drawn)


def _signals(query: ChannelQuery, scores: Floats, cosines: Floats, links: Links | None) -> dict[str, Floats]:
    """The cosine from 0 for unrelated texts, whatever the model; and how the record before in the thread fares."""
    similarity = (cosines - query.unrelated_cosine) / (1 - query.unrelated_cosine)
    if not links:
        return {"similarity": similarity}
    previous = {"previous": scores, "previous_similarity": similarity}
    return {"similarity": similarity} | {name: links.of_the_previous(own) for name, own in previous.items()}


def _stored_rows(stored: StoredVectors, passages: Rows, links: Links | None) -> Rows:
    if links:
        passages = np.concatenate([passages, links.sources_of(passages)])
    return np.unique(passages[passages < stored.count])
