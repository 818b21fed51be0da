"""Which candidates are relevant at all. Z-scores cannot tell, since something always stands out."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.ranking import Floats


class Bar(NamedTuple):
    """What counts as evidence. The best chance match grows with a scope, and so does the bar."""

    in_a_small_scope: float
    in_a_large_scope: float

    def at(self, size: int) -> float:
        way = math.log(min(max(size, SMALL), LARGE) / SMALL) / math.log(LARGE / SMALL)
        return self.in_a_small_scope + way * (self.in_a_large_scope - self.in_a_small_scope)


SMALL, LARGE = 10, 5000  # records
SIMILARITY = Bar(0.16, 0.29)
COVERAGE_BESIDE_A_MODEL = Bar(0.55, 0.7)  # what the model finds unrelated must hold most of the query
COVERAGE = 0.17  # one word of five
HELP = 0.5  # the share that is added for the author or the date that the query names
COVERAGE_IN_CHINESE = Bar(0.17, 0.7)  # its short words match by chance more often
# A third is the coverage, and the rest the share of a perfect BM25 score, which also counts single characters.
MATCH_IN_CHINESE = Bar(0.16, 0.24)
# Once something is relevant, others are if they reach this share of the bar, and this share of the best evidence.
SHARE_OF_THE_BAR, SHARE_OF_THE_BEST = 0.75, 0.6
# In a conversation an answer may hold little of the question. There, less will do for one whose sum is near the best.
SHARE_IN_A_THREAD, NEAR_THE_BEST = 0.5, 6
_WHOLE_BAR = np.array([[1], [SHARE_OF_THE_BAR]])


class Evidence(NamedTuple):
    """With a column for each candidate, and a row for each kind. A value of 1 is at the bar."""

    own: Floats
    with_neighbours: Floats

    def of(self, columns: NDArray[np.intp]) -> "Evidence":
        return Evidence(self.own[:, columns], self.with_neighbours[:, columns])

    def helped(self, have_the_author_or_date: NDArray[np.bool_]) -> "Evidence":
        """The query's name or date is not in such a record's text, which lowers its cosine."""
        factors = 1 + HELP * have_the_author_or_date
        return Evidence(self.own * factors, self.with_neighbours * factors)

    def relevant(self, sums: Floats, are_in_a_thread: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if (best := self.own.max(axis=1, keepdims=True)).max() < 1:
            return np.zeros(len(sums), np.bool_)
        passing = (self.with_neighbours >= np.maximum(SHARE_OF_THE_BAR, SHARE_OF_THE_BEST * best)).any(axis=0)
        is_near = are_in_a_thread & (sums >= sums.max() - NEAR_THE_BEST)
        return np.asarray(passing | (is_near & (self.with_neighbours.max(axis=0) >= SHARE_IN_A_THREAD)))


def evidence_of(measured: Mapping[str, Floats], count: int, size: int, is_chinese: bool) -> Evidence:
    """From the words, and from the meaning. `size` is the scope's."""
    nothing = np.zeros(count)
    own, nearby = measured.get("coverage", nothing), measured.get("nearby", nothing)
    words = np.array([own, nearby])
    if is_chinese:
        match = (words + 2 * measured.get("match", nothing)) / (3 * MATCH_IN_CHINESE.at(size))
        alone = np.maximum(match, words / COVERAGE_IN_CHINESE.at(size))
    else:
        alone = words / COVERAGE
    if "similarity" not in measured:
        return Evidence(alone[:1], alone[1:])
    similarity = np.array(
        [measured["similarity"], measured.get("previous_similarity", nothing)]
    ) / SIMILARITY.at(size)
    # Against the model's vote, words must reach their whole bar.
    words = np.where(np.isnan(similarity[0]), alone, words * _WHOLE_BAR / COVERAGE_BESIDE_A_MODEL.at(size))
    meaning = np.fmax(similarity, 0)
    return Evidence(np.array([words[0], meaning[0]]), np.array([words[1], meaning.max(axis=0)]))
