"""The vector channel's ranking: cosine over one scope's unit vectors. In a huge scope an index picks the candidates."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.context.neighbours import Links
from retrieval.index.cutting import Scored, rank
from retrieval.index.growable import Growable
from retrieval.index.passage_index import IndexView, PassageIndex
from retrieval.index.stored_vectors import Matrix, Rows, StoredVectors, VectorTable
from retrieval.query import ChannelQuery
from retrieval.ranking import Floats, Ranking
from schemas.families import Channel

FLOAT32_SLACK = 1e-6  # how far a unit vector's product with itself can fall short of 1
CANDIDATES_PER_RESULT = 1.5  # the index's distances are rounded
MOST_PASSAGES_ALLOWED_FOR = 4  # of one artifact among the candidates


def l2_distance(cosine: float) -> float:
    return math.sqrt(2 - 2 * cosine)


class _Centre(NamedTuple):
    """A scope's mean vector, and how some of its vectors stand to it."""

    mean: Matrix
    square: float
    products: Floats
    scales: Floats

    @classmethod
    def of(cls, matrix: Matrix, mean: Matrix) -> _Centre:
        products, square = _products(matrix, mean), float(mean @ mean)
        return cls(mean, square, products, _inverse_distance(products, square))

    def centred(self, vector: Matrix, cosines: Floats) -> Floats:
        """The cosines after taking the mean from both sides, without copying the matrix."""
        towards = float(vector @ self.mean)
        products = cosines - self.products + (self.square - towards)
        return np.asarray(products * self.scales * _inverse_distance(np.array(towards), self.square))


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
            wanted = self._candidates(self._stored, corpus, searched.passages, vector, query, links, sample)
            scores, cosines = self._score_some(self._stored, wanted, vector, query, links, sample)
            admitted = np.zeros(len(scores), np.bool_)
            admitted[wanted] = cosines[wanted] >= query.min_similarity
        if links:
            scores = (scores + links.received(scores)) / (1 + links.weight_received)

        def shortfall(passages: NDArray[np.intp]) -> str:
            return f"it has a similarity of {cosines[passages].max():.3f}, and needs {query.min_similarity:g}"

        plain = None if scores is cosines else cosines
        scored = Scored(
            scores, admitted, shortfall, plain_cosines=plain, sample=sample.documents if sample else None
        )
        return rank(self, channel, corpus, searched, scored, query)

    def _score_all(self, corpus: IndexView, vector: Matrix, query: ChannelQuery) -> tuple[Floats, Floats]:
        """The scores, and the plain cosines."""
        matrix = self._matrix.values
        cosines = _cosines(matrix, vector)
        if not (query.centred and corpus.size):
            return cosines, cosines
        centre = corpus.derived("centre", lambda: _Centre.of(matrix, _mean(matrix, corpus.counted)))
        return centre.centred(vector, cosines), cosines

    def _candidates(
        self,
        stored: StoredVectors,
        corpus: IndexView,
        passing: NDArray[np.bool_],
        vector: Matrix,
        query: ChannelQuery,
        links: Links | None,
        sample: _Sample | None,
    ) -> Rows:
        """The passages that get a score: the likely ones, those asked about, and all that are not stored."""
        wanted = [np.arange(stored.count, len(passing))]
        if asked := [*(query.distribution_ids or ()), *filter(None, [query.why])]:
            wanted.append(self.passages_of(self.timeline.heads_of(asked, corpus.eligible)))
        if not query.distribution_ids:
            each = min(MOST_PASSAGES_ALLOWED_FOR, len(passing) / len(corpus.eligible))
            count = math.ceil(query.depth * CANDIDATES_PER_RESULT * max(1, each))
            towards = vector - sample.mean if sample and query.centred else vector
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
            cosines[positions] = _cosines(matrix, vector)
            if sample and query.centred:
                scores[positions] = _Centre.of(matrix, sample.mean).centred(vector, cosines[positions])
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
            return _Sample(documents, rows, matrix, _mean(vectors, counted))

        return corpus.derived(("sample", links), drawn)


def _stored_rows(stored: StoredVectors, passages: Rows, links: Links | None) -> Rows:
    if links:
        passages = np.concatenate([passages, links.sources_of(passages)])
    return np.unique(passages[passages < stored.count])


def _mean(matrix: Matrix, counted: NDArray[np.bool_]) -> Matrix:
    total = matrix.sum(axis=0, dtype=np.float64, where=counted[:, None])
    return np.asarray(total / max(1, np.count_nonzero(counted)), np.float32)


def _products(matrix: Matrix, vector: Matrix) -> Floats:
    # Row by row: a matrix product rounds a row differently by its position, so equal texts would not tie.
    return np.asarray(np.maximum(np.vecdot(matrix, vector), -1, dtype=np.float64))


def _cosines(matrix: Matrix, vector: Matrix) -> Floats:
    cosines = _products(matrix, vector) if len(matrix) else np.empty(0)  # else no known width
    cosines[cosines > 1 - FLOAT32_SLACK] = 1
    return cosines


def _inverse_distance(products: Floats, square: float) -> Floats:
    """One over each unit vector's distance from the mean, given their products. 0 for the mean itself."""
    squared = 1 - 2 * products + square
    return np.asarray(np.where(squared > 10 * FLOAT32_SLACK, squared, np.inf) ** -0.5)
