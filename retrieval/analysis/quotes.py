"""Finds the quoted stretches of a query, in which stop words are kept."""

import re

from retrieval.analysis.scripts import HAN

# Chinese puts no space around a quotation, so a quote beside a Han character is no apostrophe.
_LETTER = rf"[^\W{HAN}]"
# No quotation may hold its own opening mark. Thus each unclosed one is scanned once.
_QUOTATION = re.compile(
    r'("[^"]*"|`[^`]*`|“[^“”]*”'
    rf"|(?<!{_LETTER})'(?:[^']|(?<={_LETTER})'(?={_LETTER}))*'(?!{_LETTER})"
    rf"|‘(?:[^‘’]|(?<={_LETTER})’(?={_LETTER}))*’(?!{_LETTER}))"
)
_OPENING_MARK = re.compile("[\"`“'‘]")


def split_at_quotes(text: str) -> list[tuple[str, bool]]:
    """The whole text in order, as (stretch, whether it is quoted)."""
    if not _OPENING_MARK.search(text):
        return [(text, False)]
    return [(stretch, index % 2 == 1) for index, stretch in enumerate(_QUOTATION.split(text)) if stretch]
