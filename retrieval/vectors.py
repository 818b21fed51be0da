"""The vector channel's ranking: exact cosine over one scope's unit vectors."""

import math

import numpy as np
from numpy.typing import NDArray

from retrieval.growable import Growable
from retrieval.index import PassageIndex
from retrieval.ranking import Lookup, Ranking
from schemas.families import Channel

FLOAT32_SLACK = 1e-6  # how far a unit vector's product with itself can fall short of 1


def l2_distance(cosine: float) -> float:
    return math.sqrt(2 - 2 * cosine)


class VectorIndex(PassageIndex[NDArray[np.float32]]):
    def __init__(self, width: int) -> None:
        super().__init__()
        self._matrix = Growable(np.float32, width)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._matrix.nbytes

    def _add(self, passages: NDArray[np.float32]) -> None:
        self._matrix.extend(passages)

    def search(self, channel: Channel, query: NDArray[np.float32], lookup: Lookup, seq: int) -> Ranking:
        if not len(self._matrix):  # and so of no known width
            return Ranking()
        # Row by row: a matrix product rounds a row differently by its place, so equal texts would not tie.
        cosines = np.maximum(np.vecdot(self._matrix.values, query), -1, dtype=np.float64)
        cosines[cosines > 1 - FLOAT32_SLACK] = 1
        admitted = (cosines >= lookup.min_similarity) & self.view(channel, seq, lookup.filter).live
        passages = admitted.nonzero()[0]
        return self.fold(passages, cosines[passages], lookup.depth)
