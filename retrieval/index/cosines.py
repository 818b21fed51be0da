"""Cosines of unit vectors: plain, centred, and blended with the neighbours'."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from retrieval.index.stored_vectors import Matrix
from retrieval.kernels import Bools, Floats, Longs, Singles, Table, kernel

FLOAT32_SLACK = 1e-6  # how far a unit vector's product with itself can fall short of 1
BLENDED, PLAIN = range(2)  # the first rows of `blend`
SIGNALS = "similarity", "previous", "previous_similarity"  # and the others


class Axis(NamedTuple):
    """A unit vector at right angles to a scope's mean, and its products with some vectors."""

    vector: Matrix
    products: Singles


class Centre(NamedTuple):
    """A scope's mean vector, and how some of its vectors stand to it."""

    mean: Matrix
    square: float
    products: Singles
    scales: Floats

    @classmethod
    def of(cls, matrix: Matrix, mean: Matrix) -> Centre:
        products, square = products_with(matrix, mean), float(mean @ mean)
        return cls(mean, square, products, _inverse_distances(products, square))

    def centred(self, vector: Matrix, cosines: Floats, axis: Axis | None = None) -> Floats:
        """The cosines after taking the mean from both sides, without copying the matrix.

        With an axis, the query loses its parts along that and the mean instead.
        """
        towards, own = vector @ self.mean, (cosines, self.products, self.scales)
        if axis is None:
            (scale,) = _inverse_distances(towards.reshape(1), self.square)
            return _shifted(*own, self.products, 1.0, 0.0, self.square - float(towards), scale)
        along_mean, along_axis = float(towards) / (self.square or math.inf), float(vector @ axis.vector)
        length = math.sqrt(max(1 - along_mean**2 * self.square - along_axis**2, FLOAT32_SLACK))
        return _shifted(*own, axis.products, along_mean, along_axis, 0.0, 1 / length)


def products_with(matrix: Matrix, vector: Matrix) -> Singles:
    # Row by row: a matrix product rounds a row differently by its position, so equal texts would not tie.
    return np.vecdot(matrix, vector) if len(matrix) else np.empty(0, np.float32)  # else no known width


def cosines_with(matrix: Matrix, vector: Matrix) -> Floats:
    return _as_cosines(products_with(matrix, vector))


def mean_of(matrix: Matrix, counted: Bools) -> Matrix:
    return (_sum_of_rows(matrix, counted) / max(1, int(np.count_nonzero(counted)))).astype(np.float32)


@kernel
def _sum_of_rows(matrix: Table[Singles], counted: Bools) -> Floats:
    total = np.empty(matrix.shape[1])
    total[:] = 0
    for row, is_counted in enumerate(counted):
        vector = matrix[row]
        for column in range(min(len(total), len(vector)) if is_counted else 0):
            total[column] += vector[column]
    return total


@kernel
def _as_cosines(products: Singles) -> Floats:
    cosines = np.empty(len(products))
    for at, product in enumerate(products):
        cosines[at] = 1.0 if np.float64(product) > 1 - FLOAT32_SLACK else max(-1.0, np.float64(product))
    return cosines


@kernel
def _inverse_distances(products: Singles, square: float) -> Floats:
    """One over each unit vector's distance from the mean, given their products. 0 for the mean itself."""
    inverses = np.empty(len(products))
    for at, product in enumerate(products):
        squared = 1 - 2 * np.float64(product) + square
        inverses[at] = 1 / math.sqrt(squared) if squared > 10 * FLOAT32_SLACK else 0
    return inverses


@kernel
def _shifted(
    cosines: Floats,
    with_mean: Singles,
    scales: Floats,
    with_axis: Singles,
    along_mean: float,
    along_axis: float,
    offset: float,
    factor: float,
) -> Floats:
    scores = np.empty(len(cosines))
    for at, cosine in enumerate(cosines):
        shifted = (
            cosine - along_mean * np.float64(with_mean[at]) - along_axis * np.float64(with_axis[at]) + offset
        )
        scores[at] = shifted * scales[at] * factor
    return scores


@kernel
def blend(
    scores: Floats, cosines: Floats, around: Table[Longs], weights: Floats, previous: int, unrelated: float
) -> Table[Floats]:
    """A column for each row of `around`, which is as `Links.around` gives it, with the record before at `previous`.

    Similarity is the cosine, from 0 for unrelated texts whatever the model.
    """
    table = np.empty((2 + len(SIGNALS), len(around)))
    for at in range(len(around)):
        own, received, weight = around[at, 0], 0.0, 1.0
        for link in range(len(weights)):
            lender = around[at, 1 + link]
            if lender >= 0:
                received, weight = received + weights[link] * scores[lender], weight + weights[link]
        table[BLENDED, at], table[PLAIN, at] = (scores[own] + received) / weight, cosines[own]
        table[2, at] = (cosines[own] - unrelated) / (1 - unrelated)
        before = around[at, previous] if previous else -1
        table[3, at] = scores[before] if before >= 0 else 0
        table[4, at] = (cosines[before] - unrelated) / (1 - unrelated) if before >= 0 else 0
    return table
