"""Whether one ranking's gain over another is more than noise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000
CONFIDENCE = 0.95
DIGITS = 3  # differences are binned, so that a million queries take no longer than a thousand


class Gain(NamedTuple):
    mean: float
    low: float
    high: float


def paired_gain(differences: ArrayLike) -> Gain:
    """The mean of per-query differences, with its percentile bootstrap interval (Efron, 1979). Repeatable."""
    differences = np.asarray(differences, np.float64)
    _, bins, counts = np.unique(differences.round(DIGITS), return_inverse=True, return_counts=True)
    values, size = np.bincount(bins, differences) / counts, len(differences)
    means = np.random.default_rng(0).multinomial(size, counts / size, RESAMPLES) @ values / size
    low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Gain(float(differences.mean()), float(low), float(high))
