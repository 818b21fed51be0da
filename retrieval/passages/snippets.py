"""The part of a chunk that is shown for a hit."""

import re
from bisect import bisect_right
from collections.abc import Collection

from retrieval.analysis import Analyzer
from retrieval.analysis.normalization import simplified
from retrieval.analysis.scripts import CJK

LONGEST = 480  # characters, with the marks
MARK = "…"
ROOM = LONGEST - 2 * len(MARK)
# Analyzers give no offsets, so matches are located to within one of these short stretches.
STRETCH = re.compile(r".{1,40}(?:[ ，。！？；、]|$)|.{1,40}")
LETTER = rf"(?:[^\W{CJK}]|[\u0300-\u036f])"
WORD = re.compile(rf"(?P<unspaced>[{CJK}]+)|{LETTER}+(?:[-.'’]{LETTER}+)*[+#]*")


def snippet_of(chunk: str, analyzer: Analyzer, weights: dict[str, float]) -> str:
    """The text around the densest match of the weighted tokens, or the middle if there is none."""
    text = " ".join(chunk.split())
    if len(text) <= LONGEST:
        return text
    start = _centre(text, analyzer, weights) - ROOM // 2
    if start <= len(MARK):
        return text[: LONGEST - len(MARK)] + MARK
    if start + ROOM >= len(text) - len(MARK):
        return MARK + text[len(MARK) - LONGEST :]
    return MARK + text[start : start + ROOM] + MARK


def matches_in(text: str, analyzer: Analyzer, tokens: Collection[str]) -> list[tuple[int, int]]:
    """The stretches that hold one of the tokens: whole words or, in a script without spaces, the token itself."""
    spans: list[tuple[int, int]] = []
    # Single characters help to score a longer word, but alone they would be noise.
    in_longer = set("".join(token for token in tokens if len(token) > 1))
    shown = {simplified(token) for token in tokens if not token.isascii() and token not in in_longer}
    for word in WORD.finditer(text):
        if word["unspaced"]:
            run = simplified(word[0])  # a character for each
            found = (match for token in shown if token in run for match in re.finditer(re.escape(token), run))
            matches = sorted((word.start() + match.start(), word.start() + match.end()) for match in found)
        else:
            matches = [word.span()] if any(token in tokens for token in analyzer.tokens(word[0])) else []
        for start, end in matches:
            if spans and start <= spans[-1][1]:
                start, end = spans[-1][0], max(end, spans.pop()[1])
            spans.append((start, end))
    return spans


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
