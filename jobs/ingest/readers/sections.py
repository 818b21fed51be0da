"""Dividing a document at its headings, and between its blocks."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt

from jobs.ingest.readers.fences import FENCE

MAX_HEADING_CHARACTERS = 200  # more is a paragraph that happens to have a rule under it
_BLOCKS = MarkdownIt().enable("table").disable("inline")
# As a chat gives a whole document. Fences inside it would end this one for a parser.
IN_ONE_FENCE = re.compile(r"(?is)(\s*)```+(?:markdown|md)[ \t]*(\n.*\n)```+\s*")
INLINE_FILE = re.compile(r"data:[\w/+.-]{1,100};base64,[\w+/=]+")
RULE = re.compile(r"[\s*_-]*")


class Block(NamedTuple):
    """A paragraph, a list's item, a table or some code, with the blank lines after it."""

    line: int
    text: str


class Section(NamedTuple):
    headings: list[str]
    """From the outermost."""
    blocks: list[Block]


def text_sections(text: str) -> Iterator[Section]:
    lines = text.split("\n")
    starts = [n for n, line in enumerate(lines) if line.strip() and not (n and lines[n - 1].strip())]
    yield Section([], _blocks(lines, starts, len(lines)))


def markdown_sections(text: str) -> Iterator[Section]:
    if fenced := IN_ONE_FENCE.fullmatch(text):
        text = fenced[1] + fenced[2]
    lines = (text := INLINE_FILE.sub("", text)).split("\n")
    headings: dict[int, str] = {}
    starts, heading_line = [0], 0

    def section(end: int, next_level: int) -> Iterator[Section]:
        names = list(filter(None, headings.values()))
        if blocks := _blocks(lines, sorted(set(starts)), end):
            yield Section(names, blocks)
        elif names and next_level <= max(headings):  # no later section repeats this heading
            yield Section(names[:-1], [Block(heading_line, names[-1])])

    for token, following in itertools.pairwise([*_BLOCKS.parse(text), None]):
        if not (token and token.map) or token.level > (token.type == "list_item_open"):
            continue
        if token.type == "heading_open" and following and len(following.content) <= MAX_HEADING_CHARACTERS:
            level = int(token.tag[1])
            yield from section(token.map[0], level)
            headings = {outer: name for outer, name in headings.items() if outer < level}
            headings[level], heading_line, starts = following.content, token.map[0] + 1, [token.map[1]]
        else:
            starts.append(token.map[0])
    yield from section(len(lines), 0)


def _blocks(lines: list[str], starts: list[int], end: int) -> list[Block]:
    """Without those that say nothing, such as a rule or a stray fence."""
    spans = itertools.pairwise([*starts, end])
    blocks = (Block(start + 1, "\n".join(lines[start:stop]) + "\n") for start, stop in spans)
    return [block for block in blocks if not (RULE.fullmatch(block.text) or FENCE.fullmatch(block.text))]
