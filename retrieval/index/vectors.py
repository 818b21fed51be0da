"""The vector channel's ranking: cosine over one scope's unit vectors. In a huge scope an index picks the candidates."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.context.neighbours import Links
from retrieval.index.folding import Scored, rank
from retrieval.index.growable import Growable
from retrieval.index.passage_index import PassageIndex, View
from retrieval.index.stored_vectors import Matrix, Rows, StoredVectors, VectorTable
from retrieval.ranking import Lookup, Ranking
from schemas.families import Channel

FLOAT32_SLACK = 1e-6  # how far a unit vector's product with itself can fall short of 1
CANDIDATES_PER_PLACE = 1.5  # the index's distances are rounded
MOST_PASSAGES_ALLOWED_FOR = 4  # of one artifact among the candidates

Scores = NDArray[np.float64]


def l2_distance(cosine: float) -> float:
    return math.sqrt(2 - 2 * cosine)


class _Centre(NamedTuple):
    """A scope's mean vector, and how some of its vectors stand to it."""

    mean: Matrix
    square: float
    products: Scores
    scales: Scores

    @classmethod
    def of(cls, matrix: Matrix, mean: Matrix) -> _Centre:
        products, square = _products(matrix, mean), float(mean @ mean)
        return cls(mean, square, products, _inverse_distance(products, square))

    def centred(self, query: Matrix, cosines: Scores) -> Scores:
        """The cosines after taking the mean from both sides, without copying the matrix."""
        towards = float(query @ self.mean)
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
        self._width = width
        self._matrix = Growable(np.float32, width)
        """Of the passages that come after the stored ones."""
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

    def rely_on(self, table: VectorTable, seq: int, documents: Rows, parts: Rows) -> None:
        """From now on only for searches from `seq` on, when the table's rows were the heads' passages."""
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

    def search(self, channel: Channel, query: Matrix, lookup: Lookup, seq: int) -> Ranking:
        corpus = self.view(channel, seq)
        links = self.links(corpus, lookup.vector_neighbours)
        if self._stored is None:
            scores, cosines = self._score_all(corpus, query, lookup)
            admitted, sample = cosines >= lookup.min_similarity, None
        else:
            sample = (
                self._sample(self._stored, corpus, links) if lookup.centred or lookup.wants_spread else None
            )
            passing = self.view(channel, seq, lookup.filter).live
            wanted = self._candidates(self._stored, corpus, passing, query, lookup, links, sample)
            scores, cosines = self._score_some(self._stored, wanted, query, lookup, links, sample)
            admitted = np.zeros(len(scores), np.bool_)
            admitted[wanted] = cosines[wanted] >= lookup.min_similarity
        if links:
            scores = (scores + links.received(scores)) / (1 + links.weight_received)

        def shortfall(passages: NDArray[np.intp]) -> str:
            return (
                f"it has a similarity of {cosines[passages].max():.3f}, and needs {lookup.min_similarity:g}"
            )

        plain = None if scores is cosines else cosines
        scored = Scored(
            scores, admitted, shortfall, plain_cosines=plain, sample=sample.documents if sample else None
        )
        return rank(self, channel, scored, lookup, seq)

    def _score_all(self, corpus: View, query: Matrix, lookup: Lookup) -> tuple[Scores, Scores]:
        """The scores, and the plain cosines."""
        matrix = self._matrix.values
        cosines = _cosines(matrix, query)
        if not (lookup.centred and corpus.size):
            return cosines, cosines
        centre = corpus.derived("centre", lambda: _Centre.of(matrix, _mean(matrix, corpus.counted)))
        return centre.centred(query, cosines), cosines

    def _candidates(
        self,
        stored: StoredVectors,
        corpus: View,
        passing: NDArray[np.bool_],
        query: Matrix,
        lookup: Lookup,
        links: Links | None,
        sample: _Sample | None,
    ) -> Rows:
        """The passages that get a score: the likely ones, those asked about, and all that are not stored."""
        wanted = [np.arange(stored.count, len(passing))]
        if asked := [*(lookup.among or ()), *filter(None, [lookup.why])]:
            wanted.append(self.passages_of(self.timeline.heads_of(asked, corpus.eligible)))
        if not lookup.among:
            each = min(MOST_PASSAGES_ALLOWED_FOR, len(passing) / len(corpus.eligible))
            count = math.ceil(lookup.depth * CANDIDATES_PER_PLACE * max(1, each))
            towards = query - sample.mean if sample and lookup.centred else query
            wanted.append(nearest := stored.nearest(towards, count, passing))
            if links:
                wanted.append(links.receivers_of(nearest))
        return np.concatenate(wanted)

    def _score_some(
        self,
        stored: StoredVectors,
        wanted: Rows,
        query: Matrix,
        lookup: Lookup,
        links: Links | None,
        sample: _Sample | None,
    ) -> tuple[Scores, Scores]:
        """As `_score_all`, with 0 for the passages that nothing wanted depends on."""
        rows = _stored_rows(stored, wanted, links)
        blocks: list[tuple[Rows | slice, Matrix]] = [
            (slice(stored.count, None), self._matrix.values),
            (rows, stored.take(rows)),
        ]
        cosines = np.zeros(len(self.parts))
        scores = np.zeros(len(self.parts)) if lookup.centred else cosines
        for places, matrix in [*blocks, (sample.rows, sample.matrix)] if sample else blocks:
            cosines[places] = _cosines(matrix, query)
            if sample and lookup.centred:
                scores[places] = _Centre.of(matrix, sample.mean).centred(query, cosines[places])
        return scores, cosines

    def _sample(self, stored: StoredVectors, corpus: View, links: Links | None) -> _Sample:
        """It stands for the scope in the statistics."""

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
        passages = np.concatenate([passages, links.givers_to(passages)])
    return np.unique(passages[passages < stored.count])


def _mean(matrix: Matrix, counted: NDArray[np.bool_]) -> Matrix:
    total = matrix.sum(axis=0, dtype=np.float64, where=counted[:, None])
    return np.asarray(total / max(1, np.count_nonzero(counted)), np.float32)


def _products(matrix: Matrix, vector: Matrix) -> Scores:
    # Row by row: a matrix product rounds a row differently by its place, so equal texts would not tie.
    return np.asarray(np.maximum(np.vecdot(matrix, vector), -1, dtype=np.float64))


def _cosines(matrix: Matrix, query: Matrix) -> Scores:
    cosines = _products(matrix, query) if len(matrix) else np.empty(0)  # else no known width
    cosines[cosines > 1 - FLOAT32_SLACK] = 1
    return cosines


def _inverse_distance(products: Scores, square: float) -> Scores:
    """Of unit vectors from the mean, given their products with it. 0 for one that is the mean."""
    squared = 1 - 2 * products + square
    return np.asarray(np.where(squared > 10 * FLOAT32_SLACK, squared, np.inf) ** -0.5)
