"""What a channel has made of a query, before the cut."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.kernels import Bools, Floats, Ints, Longs, kernel
from retrieval.ranking import Measurements

# Scores closer than this, relative to their size, differ by rounding alone.
TIE = 1e-12


class Sparse(NamedTuple):
    """Stands for an array with a column for each passage, which is 0 but for a few."""

    passages: Longs  # sorted
    values: Floats

    def take(self, passages: Longs, axis: int = -1) -> Floats:
        if not len(self.passages):
            return np.zeros((*self.values.shape[:-1], len(passages)))
        columns = self.passages.searchsorted(passages)
        is_held = self.passages.take(columns, mode="clip") == passages
        return np.where(is_held, self.values.take(columns, axis, mode="clip"), 0.0)


ByPassage = NDArray[Any] | Sparse


class Moments(NamedTuple):
    """Of the heads' scores. A head has that of its best passage."""

    mean: float = 0
    deviation: float = 0  # 0 if all scores tie
    size: int = 0
    highest: float = 0

    @classmethod
    def of(cls, scores: Floats, documents: Ints, live: Bools) -> "Moments":
        mean, deviation, size, highest = _moments(scores, documents, live)
        return cls(mean, deviation if deviation > TIE * abs(mean) else 0.0, size, highest)


class Scored(NamedTuple):
    scores: ByPassage
    admitted: Longs
    """The passages that pass the filter and the channel's admission, in rising order."""
    moments: Callable[[], Moments]
    shortfall: Callable[[Longs], str]
    """Why the best of some passages was not admitted."""
    terms: Callable[[Longs], list[Sequence[str]]] | None = None
    """The query's words that each of some passages holds."""
    plain_cosines: ByPassage | None = None
    full_score: float = 1
    measure: Callable[[Longs], Measurements] | None = None
    """For the second stage, of some passages. A head has the highest of its passages'."""
    fingerprints: ByPassage | None = None
    """Equal for passages with the same text."""
    has_subject: bool = True
    prefers_newer: bool = False
    """Among passages that tie at the cut."""


@kernel
def _moments(scores: Floats, documents: Ints, live: Bools) -> tuple[float, float, int, float]:
    """One pass. Its sums are taken from the first score, so that equal scores leave exactly nothing."""
    size, origin, total, squares, highest, best = 0, 0.0, 0.0, 0.0, 0.0, -math.inf
    last = min(len(scores), len(documents), len(live)) - 1
    for passage in range(last + 1):
        best = max(best, scores[passage] if live[passage] else -math.inf)
        if best > -math.inf and (passage == last or documents[passage + 1] != documents[passage]):
            origin = origin if size else best
            size, total, squares = size + 1, total + (best - origin), squares + (best - origin) ** 2
            highest, best = max(highest, best), -math.inf
    mean = total / max(1, size)
    return origin + mean, math.sqrt(max(0.0, squares / max(1, size) - mean**2)), size, highest
