"""The values in a JSON text, one at a time, so that a file of any size takes little memory."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jobs.ingest.pieces import PIECE_BYTES, Location
from jobs.ingest.readers.fences import FENCE
from schemas.errors import ScopefuseError, invalid

MAX_RECORD_CHARACTERS = 64 * 2**20
LONGEST_TOKEN = 16  # apart from strings and numbers: two escapes of one character
SPACE = re.compile(r"\s*")
TOO_MUCH = "holds a number too long, or nesting too deep, to read"
# Not orjson, which would round an integer beyond 64 bits without a word, and has no `raw_decode`.
_DECODER = json.JSONDecoder()


class Record(NamedTuple):
    """An element of an outermost array, or an outermost value that is no array."""

    location: Location
    value: Any
    characters: int
    array: int = 0
    """Counts the outermost arrays, since JSON Lines may have one on each line."""


def json_records(name: str, lines: Iterator[str]) -> Iterator[Record]:
    text, arrays, rows = _Text(lines), 0, 0
    while text.peek():
        if text.skip_fence():
            continue
        if not text.skip("["):
            yield text.record(Location(name, "line", text.line()), 0)
            continue
        arrays, has_more = arrays + 1, not text.skip("]")
        while has_more:
            yield text.record(row := Location(name, "row", rows := rows + 1), arrays)
            if not (has_more := text.skip(",")) and not text.skip("]"):
                raise text.fault(row, "Expecting ',' or ']'")


class _Text:
    """A window on the text. The standard library parses each value, and says where it ends."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._window, self._at = "", 0
        self._line, self._line_start, self._counted = 1, 0, 0

    def peek(self) -> str:
        """The next character that is no space, or nothing at the end."""
        while True:
            self._at = SPACE.match(self._window, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._window) or not self._read_more():
                return self._window[self._at : self._at + 1]

    def skip(self, mark: str) -> bool:
        is_next = self.peek() == mark
        self._at += is_next
        return is_next

    def skip_fence(self) -> bool:
        if fence := FENCE.match(self._window, self._at):
            self._at = fence.end()
        return bool(fence)

    def record(self, location: Location, array: int) -> Record:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._window) - LONGEST_TOKEN
                if is_cut and len(self._window) - self._at > MAX_RECORD_CHARACTERS:
                    raise _too_long(location) from None
                if not (is_cut and self._read_more()):
                    self._at = error.pos
                    raise self.fault(location, error.msg.removesuffix(" at")) from None
            except (ValueError, RecursionError):
                raise location.refusal(invalid([], TOO_MUCH)) from None
            else:
                characters, self._at = end - self._at, end
                if characters > MAX_RECORD_CHARACTERS:
                    raise _too_long(location)
                return Record(location, value, characters, array)

    def line(self) -> int:
        if breaks := self._window.count("\n", self._counted, self._at):
            self._line += breaks
            self._line_start = self._window.rfind("\n", 0, self._at) + 1
        self._counted = self._at
        return self._line

    def fault(self, record: Location, reason: str) -> ScopefuseError:
        is_cut = reason.startswith("Unterminated") or self._at == len(self._window)
        place = f"line {self.line()}, column {self._at - self._line_start + 1}"
        hint = "; it may be cut short" if is_cut else ""
        return record.refusal(invalid([], f"is not JSON ({reason} at {place}){hint}"))

    def _read_more(self) -> bool:
        """As much again as is left, so that a long value is parsed only a few times."""
        left = len(self._window) - self._at
        wanted, more = max(PIECE_BYTES, min(left, MAX_RECORD_CHARACTERS - left)), list[str]()
        while wanted > 0 and (line := next(self._lines, None)) is not None:
            more.append(line)
            wanted -= len(line)
        if not any(more):
            return False
        self.line()
        self._window = "".join([self._window[self._at :], *more])
        self._line_start, self._at, self._counted = self._line_start - self._at, 0, 0
        return True


def _too_long(location: Location) -> ScopefuseError:
    reason = f"is one value of over {MAX_RECORD_CHARACTERS:,} characters"
    return location.refusal(invalid([], f"{reason}; save the list in it as an array, or as JSON Lines"))
