"""Reading Markdown and plain text: a memory for each section, in a thread that is the file."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from jobs.ingest.pieces import Location, Piece
from jobs.ingest.readers.memories import memories_of
from jobs.ingest.readers.sections import markdown_sections, text_sections
from jobs.ingest.readers.sources import Source
from jobs.ingest.rows import Fields
from jobs.ingest.times import ISO_DAY, iso_time
from jobs.runtime.packing import packed
from schemas.errors import invalid

MAX_CHARACTERS = 16 * 2**20
MAX_LINES = 500_000
PART_CHARACTERS = 4000  # a longer section is divided between its paragraphs
MAX_THREAD_CHARACTERS = 256
FRONT_MATTER = re.compile(r"(?s)---[ \t]*\n(.{0,16000}?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)")


class Document(NamedTuple):
    start: Location
    path: str
    text: str
    is_markdown: bool

    @property
    def nbytes(self) -> int:
        return len(self.text)

    def values(self) -> Iterator[tuple[int, object]]:
        """An id follows from the path and the headings, so an edit makes a revision, and no second memory."""
        front, text = _split_front_matter(self.text) if self.is_markdown else ({}, self.text)
        fields, seen, position = _fields(front, self.path), Counter[bytes](), 0
        title = [fields.pop("title")] if "title" in fields else []
        for headings, blocks in markdown_sections(text) if self.is_markdown else text_sections(text):
            key = repr([self.path, headings]).encode()
            for part in packed(((block, 0, len(block.text)) for block in blocks), 0, PART_CHARACTERS):
                seen[key] += 1
                id_ = "doc_" + hashlib.sha256(b"%b%d" % (key, seen[key])).hexdigest()[:32]
                own: Fields = {"title": " > ".join(dict.fromkeys([*title, *headings])), "position": position}
                for row in memories_of(id_, "".join(block.text for block in part), **fields, **own):
                    yield part[0].line, row
                position += 1


def document_pieces(file: Source, lines: Iterator[str], is_markdown: bool) -> Iterator[Piece]:
    taken, size = [], 0
    for line in lines:
        taken.append(line)
        if (size := size + len(line)) > MAX_CHARACTERS or len(taken) > MAX_LINES:
            limit = f"{MAX_CHARACTERS:,} characters or {MAX_LINES:,} lines"
            raise invalid([], f"{file.name} is a text of over {limit}; divide it")
    path = unicodedata.normalize("NFC", str(file.path))  # macOS decomposes the accents in names
    yield Document(Location(file.name, "line", 1), path, "".join(taken), is_markdown)


def _split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """The text keeps its line numbers. What is no mapping of plain values stays in it."""
    if match := FRONT_MATTER.match(text):
        with suppress(yaml.YAMLError, RecursionError):
            front = yaml.load(match[1], yaml.BaseLoader)  # which makes only texts, lists and mappings
            if isinstance(front, dict) and all(map(_is_plain, front.values())):
                given = {key.lower(): value for key, value in front.items() if value}
                body = text[match.end() :]  # without one, the front matter is all that the note says
                return given, "\n" * match[0].count("\n") + body if body.strip() else f"\n{match[1]}"
    return {}, text


def _is_plain(value: object) -> bool:
    return all(isinstance(each, str) for each in (value if isinstance(value, list) else [value]))


def _fields(front: dict[str, Any], path: str) -> Fields:
    """What all of a document's memories share. A day in its name stands in for a date in its front matter."""
    fields: Fields = {"thread": path[-MAX_THREAD_CHARACTERS:]}
    fields |= {name: front.pop(name) for name in ("title", "author") if isinstance(front.get(name), str)}
    if tags := front.pop("tags", None):
        fields["tags"] = tags if isinstance(tags, str) else ",".join(tags)
    for time in (front.get("date"), front.get("created"), *ISO_DAY.findall(path.rpartition("/")[2])):
        with suppress(ValueError):
            if isinstance(time, str):
                fields.setdefault("time", iso_time(time))
    return fields | {"metadata": front}
