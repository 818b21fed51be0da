"""Which candidates are relevant at all. Z-scores cannot tell, since something always stands out."""

import math
from collections.abc import Mapping
from operator import mul
from typing import NamedTuple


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
EVIDENT = "coverage", "nearby", "match", "similarity", "previous_similarity"  # the measurements that count

Row = list[float]
"""A value for each candidate. For so few, lists are quicker than arrays."""


class Evidence(NamedTuple):
    """With a row for each kind. A value of 1 is at the bar."""

    own: list[Row]
    with_neighbours: list[Row]

    def helped(self, have_the_author_or_date: Row) -> "Evidence":
        """The query's name or date is not in such a record's text, which lowers its cosine."""
        factors = [1 + HELP if has else 1.0 for has in have_the_author_or_date]
        return Evidence(*[[list(map(mul, row, factors)) for row in rows] for rows in self])

    def relevant(self, sums: Row, are_in_a_thread: list[bool]) -> list[bool]:
        passing, best, least_sum = [False] * len(sums), list(map(max, self.own)), max(sums) - NEAR_THE_BEST
        for row, own_best in zip(self.with_neighbours, best, strict=True) if max(best) >= 1 else ():
            bar = max(SHARE_OF_THE_BAR, SHARE_OF_THE_BEST * own_best)
            passing = [
                passes or value >= bar or (is_in_one and total >= least_sum and value >= SHARE_IN_A_THREAD)
                for passes, value, is_in_one, total in zip(passing, row, are_in_a_thread, sums, strict=True)
            ]
        return passing


def evidence_of(measured: Mapping[str, Row], count: int, size: int, is_chinese: bool) -> Evidence:
    """From the words, and from the meaning. `size` is the scope's."""
    coverages, nearby, matches, similarities, previous = [
        measured.get(name, [0.0] * count) for name in EVIDENT
    ]

    def without_a_model(shares: Row) -> Row:
        if not is_chinese:
            return [share / COVERAGE for share in shares]
        match_bar, bar = 3 * MATCH_IN_CHINESE.at(size), COVERAGE_IN_CHINESE.at(size)
        return [
            max((share + 2 * own) / match_bar, share / bar)
            for share, own in zip(shares, matches, strict=True)
        ]

    if "similarity" not in measured:
        return Evidence([without_a_model(coverages)], [without_a_model(nearby)])
    bar, similarity_bar = COVERAGE_BESIDE_A_MODEL.at(size), SIMILARITY.at(size)

    def of_the_words(shares: Row, part: float) -> Row:
        row = [share * part / bar for share in shares]
        if any(map(math.isnan, similarities)):  # the model has no vote on those
            pairs = zip(similarities, without_a_model(shares), row, strict=True)
            return [alone if math.isnan(similarity) else beside for similarity, alone, beside in pairs]
        return row

    meaning, before = [
        [own / similarity_bar if own > 0 else 0.0 for own in row] for row in (similarities, previous)
    ]
    # Against the model's vote, words must reach their whole bar.
    around = of_the_words(nearby, SHARE_OF_THE_BAR), list(map(max, meaning, before))
    return Evidence([of_the_words(coverages, 1), meaning], list(around))
