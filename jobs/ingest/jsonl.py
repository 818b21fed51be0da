"""Reading JSON Lines."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from jobs.ingest.pieces import PIECE_BYTES, Place
from jobs.ingest.sources import Source
from schemas.errors import ScopefuseError, invalid

MAX_LINE_BYTES = 16 * 2**20  # above the largest valid row, even with every character escaped


class Lines(NamedTuple):
    start: Place
    data: bytes

    @property
    def nbytes(self) -> int:
        return len(self.data)

    def values(self) -> Iterator[tuple[int, object]]:
        for number, line in enumerate(self.data.split(b"\n"), self.start.number):
            try:
                if (text := _decode(line)).strip():
                    yield number, _parse(text)
            except ScopefuseError as fault:
                raise self.start._replace(number=number).refusal(fault) from None


def jsonl_pieces(source: Source) -> Iterator[Lines]:
    """Reads the file once, so it may be a pipe."""
    number = 1
    try:
        with source.open() as file:
            while data := file.read(PIECE_BYTES) + file.readline(MAX_LINE_BYTES + 1):
                yield Lines(Place(source.name, "line", number), data)
                number += data.count(b"\n")
    except OSError as error:
        raise invalid([], f"cannot read {source.name}: {error.strerror or error}") from None


def _decode(line: bytes) -> str:
    if len(line) > MAX_LINE_BYTES:
        raise invalid([], f"is longer than {MAX_LINE_BYTES} bytes; give one row on each line")
    try:
        return line.decode().removeprefix("\ufeff")  # the codec for that is written in Python
    except UnicodeDecodeError:
        raise invalid([], "is not UTF-8; save the file as UTF-8") from None


def _parse(text: str) -> object:
    try:
        # Not orjson, which would round an integer beyond 64 bits without a word.
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise invalid([], f"is not JSON ({reason}); give one JSON object on each line") from None
    except (ValueError, RecursionError):
        raise invalid([], "holds a number too long, or nesting too deep, to read") from None
