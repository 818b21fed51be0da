"""Choosing the passages that lead by their score and the priors which count before the cut."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from retrieval.context.priors import PRIORS, PriorOf
from retrieval.index.passage_index import PassageIndex
from retrieval.kernels import Floats, Longs, kernel


class Leaders:
    def __init__(
        self,
        index: PassageIndex[Any],
        admitted: Longs,
        scores: Floats,
        priors: Sequence[PriorOf] = (),
        deviation: float = 1,
        prefers_newer: bool = False,
        is_one_each: bool = False,
    ) -> None:
        """`scores` are the admitted passages'. Priors count in deviations. `is_one_each` if no document has two."""
        self._is_one_each = is_one_each
        self.admitted, self.scores = admitted, scores
        self.priors = [prior for prior in priors if PRIORS[prior.name].before_cut]
        self._index, self._deviation, self._prefers_newer = index, deviation, prefers_newer

    def lifted(self, passages: Longs, scores: Floats) -> Floats:
        if not self.priors:
            return scores
        documents = self._index.documents.values.take(passages)
        boosts, *others = [prior.of(documents) for prior in self.priors]
        return np.asarray(scores + self._deviation * sum(others, boosts))

    def best(self, depth: int, in_order: bool = False) -> tuple[Longs, Sequence[int]]:
        """The best passage of each of the `depth` best documents, and their sorted positions among all passages."""
        documents, count = self._index.documents.values, depth
        while True:
            passages, scores = self._highest(count)
            is_clear = not in_order and len(passages) <= depth  # no tie at the cut
            if is_clear and (
                self._is_one_each or len(set(documents.take(passages).tolist())) == len(passages)
            ):
                return passages, range(len(passages))
            passages = passages[best_first(self._index, passages, scores, self._prefers_newer)]
            positions = np.sort(np.unique(documents.take(passages), return_index=True)[1])[:depth]
            if len(positions) == depth or count >= len(self.admitted):
                return passages[positions], positions.tolist()
            count *= 4

    def _highest(self, count: int) -> tuple[Longs, Floats]:
        """With all that tie with the last. Priors are read only for the passages that they could lift that far."""
        reach = self._deviation * sum([prior.weight for prior in self.priors]) * (1 + 1e-6)
        passages, scores = near_the_top(self.admitted, self.scores, count, reach)
        return (
            near_the_top(passages, self.lifted(passages, scores), count, 0.0) if reach else (passages, scores)
        )


def best_first(
    index: PassageIndex[Any], passages: Longs, scores: Floats, prefers_newer: bool = False
) -> Longs:
    """Their order. Ties go by age or else by artifact id, and then by position in the artifact."""
    if len(set(scores.tolist())) == len(scores):
        return scores.argsort(kind="stable")[::-1]  # the default is slow to start on a few values
    documents = index.documents.values.take(passages)
    if prefers_newer:
        return np.lexsort(
            (passages, -documents, -index.timeline.contexts.times.values.take(documents), -scores)
        )
    return np.lexsort((passages, np.array(index.timeline.ids_of(documents), np.bytes_), -scores))


@kernel
def near_the_top(passages: Longs, scores: Floats, count: int, reach: float) -> tuple[Longs, Floats]:
    """Those that are at most `reach` below the lowest of the `count` highest, in the given order."""
    heap = np.empty(max(1, min(count, len(scores))))
    heap[:] = -math.inf
    for score in scores:
        if score > heap[0]:
            at = 0
            while 2 * at + 1 < len(heap):
                child = 2 * at + 1
                if child + 1 < len(heap) and heap[child + 1] < heap[child]:
                    child += 1
                if heap[child] >= score:
                    break
                heap[at], at = heap[child], child
            heap[at] = score
    size, least = 0, heap[0] - reach
    for score in scores:
        size += score >= least
    kept, kept_scores, size = np.empty(size, np.int64), np.empty(size), 0
    for at, score in enumerate(scores):
        if score >= least:
            kept[size], kept_scores[size], size = passages[at], score, size + 1
    return kept, kept_scores
