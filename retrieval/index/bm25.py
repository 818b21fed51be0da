"""BM25 in Lucene's form (Kamphuis et al., "Which BM25 Do You Mean?", ECIR 2020)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def idf(frequencies: NDArray[Any], corpus_size: int) -> NDArray[np.float64]:
    """The inverse of each document frequency. Always positive."""
    return np.asarray(np.log1p((corpus_size + 0.5 - frequencies) / (frequencies + 0.5)))


def saturation(
    counts: NDArray[Any], lengths: NDArray[Any], mean_length: float, k1: float, b: float
) -> NDArray[np.float64]:
    """How much `counts` occurrences say in passages of those lengths, from 0 towards 1."""
    return np.asarray(counts / (counts + k1 * (1 - b) + lengths * (k1 * b / mean_length)))
