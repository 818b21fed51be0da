"""Telling which passage of a long memory matched a query."""

from collections.abc import Iterable

import numpy as np

from retrieval.analysis import Analyzer
from retrieval.passages.projection import HasTexts, passage_spans
from retrieval.passages.sentences import passage_ends, start_after
from retrieval.ranking import Ranking

Match = tuple[float, Ranking, int]
"""A channel's weight, its ranking, and the memory's position there."""


def best_passage(memory: HasTexts, matches: Iterable[Match]) -> int:
    """Its part, or 0 for a text that is not cut. Either channel alone is misled by a word or a theme that recurs."""
    if not (count := len(memory.memory.get("passage_ends", ())) if memory.memory else 0):
        return 0
    totals = np.zeros(count)
    for weight, ranking, position in matches:
        own = ranking.matches_of(position)[1 : count + 1]  # a given vector stands for the whole text
        totals[: len(own)] += weight * own
    return 1 + int(totals.argmax())


def best_span(memory: HasTexts, matches: Iterable[Match]) -> tuple[int, int]:
    part = best_passage(memory, matches)
    return passage_spans(memory)[part - 1] if part else (0, len(memory.content["text"]))


def best_span_by_words(text: str, analyzer: Analyzer, query: str) -> tuple[int, int]:
    """For a long text that was stored uncut, so that no channel knows its passages. All of it, if no word matches."""
    weights, ends = analyzer.query(query).weights, passage_ends(text)
    spans = [(start_after(text, start), end) for start, end in zip([0, *ends], ends, strict=False)]

    def weight(span: tuple[int, int]) -> float:
        return sum(weights[token] for token in weights.keys() & analyzer.tokens(text[slice(*span)]))

    best = max(spans, key=weight, default=None)
    return best if best and weight(best) else (0, len(text))
