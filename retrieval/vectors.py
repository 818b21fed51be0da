"""The vector channel's ranking: exact cosine over one scope's unit vectors."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.folding import Scored, rank
from retrieval.growable import Growable
from retrieval.index import PassageIndex, View
from retrieval.ranking import Lookup, Ranking
from schemas.families import Channel

FLOAT32_SLACK = 1e-6  # how far a unit vector's product with itself can fall short of 1


def l2_distance(cosine: float) -> float:
    return math.sqrt(2 - 2 * cosine)


class _Centre(NamedTuple):
    mean: NDArray[np.float32]
    square: float
    products: NDArray[np.float64]
    scales: NDArray[np.float64]


class VectorIndex(PassageIndex[NDArray[np.float32]]):
    def __init__(self, width: int) -> None:
        super().__init__()
        self._matrix = Growable(np.float32, width)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._matrix.nbytes

    def _select(self, passages: NDArray[np.float32], wanted: NDArray[np.bool_]) -> NDArray[np.float32]:
        return passages.reshape(len(wanted), -1)[wanted]

    def _add(self, passages: NDArray[np.float32]) -> None:
        self._matrix.extend(passages)

    def search(self, channel: Channel, query: NDArray[np.float32], lookup: Lookup, seq: int) -> Ranking:
        corpus = self.view(channel, seq)
        scores = cosines = self._products(query) if len(self._matrix) else np.empty(0)  # else no known width
        cosines[cosines > 1 - FLOAT32_SLACK] = 1
        if lookup.centred and corpus.size:
            scores = self._centred(corpus, query, cosines)
        if links := self.links(corpus, lookup.vector_neighbours):
            scores = (scores + links.received(scores)) / (1 + links.weight_received)

        def shortfall(passages: NDArray[np.intp]) -> str:
            return (
                f"it has a similarity of {cosines[passages].max():.3f}, and needs {lookup.min_similarity:g}"
            )

        plain = None if scores is cosines else cosines
        scored = Scored(scores, cosines >= lookup.min_similarity, shortfall, plain_cosines=plain)
        return rank(self, channel, scored, lookup, seq)

    def _products(self, vector: NDArray[np.float32]) -> NDArray[np.float64]:
        # Row by row: a matrix product rounds a row differently by its place, so equal texts would not tie.
        return np.asarray(np.maximum(np.vecdot(self._matrix.values, vector), -1, dtype=np.float64))

    def _centred(
        self, corpus: View, query: NDArray[np.float32], cosines: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The cosines after taking the scope's mean vector from both sides, without copying the matrix."""
        centre = corpus.derived("centre", lambda: self._centre(corpus))
        towards = float(query @ centre.mean)
        products = cosines - centre.products + (centre.square - towards)
        return np.asarray(products * centre.scales * _inverse_distance(np.array(towards), centre.square))

    def _centre(self, corpus: View) -> _Centre:
        total = self._matrix.values.sum(axis=0, dtype=np.float64, where=corpus.counted[:, None])
        mean = (total / corpus.size).astype(np.float32)
        products, square = self._products(mean), float(mean @ mean)
        return _Centre(mean, square, products, _inverse_distance(products, square))


def _inverse_distance(products: NDArray[np.float64], square: float) -> NDArray[np.float64]:
    """Of unit vectors from the mean, given their products with it. 0 for one that is the mean."""
    squared = 1 - 2 * products + square
    return np.asarray(np.where(squared > 10 * FLOAT32_SLACK, squared, np.inf) ** -0.5)
