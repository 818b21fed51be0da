"""Cosines of unit vectors, plain and centred."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.index.stored_vectors import Matrix
from retrieval.ranking import Floats

FLOAT32_SLACK = 1e-6  # how far a unit vector's product with itself can fall short of 1


class Centre(NamedTuple):
    """A scope's mean vector, and how some of its vectors stand to it."""

    mean: Matrix
    square: float
    products: Floats
    scales: Floats

    @classmethod
    def of(cls, matrix: Matrix, mean: Matrix) -> Centre:
        products, square = products_with(matrix, mean), float(mean @ mean)
        return cls(mean, square, products, _inverse_distance(products, square))

    def centred(self, vector: Matrix, cosines: Floats) -> Floats:
        """The cosines after taking the mean from both sides, without copying the matrix."""
        towards = float(vector @ self.mean)
        products = cosines - self.products + (self.square - towards)
        return np.asarray(products * self.scales * _inverse_distance(np.array(towards), self.square))

    def beyond(self, axis: Matrix, vector: Matrix, cosines: Floats, products: Floats) -> Floats:
        """Like `centred`, for a query without its parts along the mean and an axis, which `products` are with."""
        along_mean, along_axis = float(vector @ self.mean) / (self.square or math.inf), float(vector @ axis)
        length = math.sqrt(max(1 - along_mean**2 * self.square - along_axis**2, FLOAT32_SLACK))
        return np.asarray(
            (cosines - along_mean * self.products - along_axis * products) * self.scales / length
        )


def mean_of(matrix: Matrix, counted: NDArray[np.bool_]) -> Matrix:
    total = matrix.sum(axis=0, dtype=np.float64, where=counted[:, None])
    return np.asarray(total / max(1, np.count_nonzero(counted)), np.float32)


def products_with(matrix: Matrix, vector: Matrix) -> Floats:
    # Row by row: a matrix product rounds a row differently by its position, so equal texts would not tie.
    return np.asarray(np.maximum(np.vecdot(matrix, vector), -1, dtype=np.float64))


def cosines_with(matrix: Matrix, vector: Matrix) -> Floats:
    cosines = products_with(matrix, vector) if len(matrix) else np.empty(0)  # else no known width
    cosines[cosines > 1 - FLOAT32_SLACK] = 1
    return cosines


def _inverse_distance(products: Floats, square: float) -> Floats:
    """One over each unit vector's distance from the mean, given their products. 0 for the mean itself."""
    squared = 1 - 2 * products + square
    return np.asarray(np.where(squared > 10 * FLOAT32_SLACK, squared, np.inf) ** -0.5)
