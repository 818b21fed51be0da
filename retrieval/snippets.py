"""The part of a chunk that is shown for a hit."""

import re
from bisect import bisect_right

from retrieval.analysis import Analyzer

LONGEST = 480  # characters, with the marks
MARK = "…"
ROOM = LONGEST - 2 * len(MARK)
# Analyzers give no offsets, so matches are located to within one of these short stretches.
STRETCH = re.compile(r".{1,40}(?:[ ，。！？；、]|$)|.{1,40}")


def snippet_of(chunk: str, analyzer: Analyzer, weights: dict[str, float]) -> str:
    """Around the densest match of the weighted tokens, or the middle if there is none."""
    text = " ".join(chunk.split())
    if len(text) <= LONGEST:
        return text
    start = _centre(text, analyzer, weights) - ROOM // 2
    if start <= len(MARK):
        return text[: LONGEST - len(MARK)] + MARK
    if start + ROOM >= len(text) - len(MARK):
        return MARK + text[len(MARK) - LONGEST :]
    return MARK + text[start : start + ROOM] + MARK


def _centre(text: str, analyzer: Analyzer, weights: dict[str, float]) -> int:
    stretches = [
        (stretch.start(), stretch.end(), tokens)
        for stretch in STRETCH.finditer(text)
        if (tokens := [token for token in analyzer.tokens(stretch[0]) if token in weights])
    ]
    ends = [end for _, end, _ in stretches]
    best, centre = (0.0, 0), len(text) // 2
    for first, (start, _, _) in enumerate(stretches):
        beyond = bisect_right(ends, start + ROOM)
        held = [token for _, _, tokens in stretches[first:beyond] for token in tokens]
        if (density := (sum(weights[token] for token in sorted(set(held))), len(held))) > best:
            best, centre = density, (start + ends[beyond - 1]) // 2
    return centre
