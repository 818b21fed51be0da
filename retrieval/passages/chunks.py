"""Cutting a topic's detail into chunks. Stored tokens and vectors follow this cut, so it must not change."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

# In characters.
LONGEST = 1800
FULL = 1200
SHORT_TAIL = 300
OVERLAP = 160
MAX_CHUNKS = 200

# Each ends where the next piece begins: a blank line, or the line before a Markdown heading or list item.
BLOCK_BREAK = re.compile(r"\n(?=[ \t]*+(?:\r?\n|(?:#{1,6}|[-*+]|\d{1,9}[.)])[ \t]))")
SENTENCE_BREAK = re.compile(r"[.!?。！？](?=[ \t\r\n])")


class _Span(NamedTuple):
    start: int
    end: int
    is_window: bool = False

    @property
    def size(self) -> int:
        return self.end - self.start


def chunks_of(detail: str) -> list[str]:
    spans: list[_Span] = []
    for piece in _pieces(detail):
        if spans and _can_join(spans[-1], piece) and not spans[-1].is_window and spans[-1].size < FULL:
            piece = _Span(spans.pop().start, piece.end)
        spans.append(piece)
    if len(spans) > 1 and spans[-1].size < SHORT_TAIL and _can_join(*spans[-2:]):
        spans[-2:] = [_Span(spans[-2].start, spans[-1].end)]
    if len(spans) > MAX_CHUNKS:
        spans = list(_windows(_Span(spans[0].start, spans[-1].end)))
    return [detail[span.start : span.end] for span in spans]


def _can_join(chunk: _Span, piece: _Span) -> bool:
    return not piece.is_window and piece.end - chunk.start <= LONGEST


def _pieces(text: str) -> Iterator[_Span]:
    for block in _split(text, _Span(0, len(text)), BLOCK_BREAK):
        for piece in _split(text, block, SENTENCE_BREAK) if block.size > LONGEST else [block]:
            yield from _windows(piece) if piece.size > LONGEST else [piece]


def _split(text: str, span: _Span, breaks: re.Pattern[str]) -> Iterator[_Span]:
    """The span's parts, trimmed, without the blank ones."""
    cuts = [span.start, *(match.end() for match in breaks.finditer(text, span.start, span.end)), span.end]
    for start, end in pairwise(cuts):
        if part := text[start:end].rstrip():
            yield _Span(start + len(part) - len(part.lstrip()), start + len(part))


def _windows(span: _Span) -> Iterator[_Span]:
    for start in range(span.start, span.end - OVERLAP, LONGEST - OVERLAP):
        yield _Span(start, min(start + LONGEST, span.end), is_window=True)
