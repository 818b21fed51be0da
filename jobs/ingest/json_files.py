"""Reading JSON Lines, and a JSON array."""

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

from jobs.ingest.pieces import PIECE_BYTES, Location, Piece, Values
from jobs.ingest.sources import check_length
from jobs.runtime.packing import packed
from schemas.errors import ScopefuseError, invalid

MAX_ARRAY_CHARACTERS = 512 * 2**20  # it is parsed whole
ROWS_PER_PIECE = 4096


class Lines(NamedTuple):
    start: Location
    lines: list[str]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.lines))

    def values(self) -> Iterator[tuple[int, object]]:
        for number, line in enumerate(self.lines, self.start.number):
            try:
                if check_length(line).strip():
                    yield (
                        number,
                        _parse(line.rstrip(), "give one JSON object on each line, or one array of them"),
                    )
            except ScopefuseError as fault:
                raise self.start._replace(number=number).refusal(fault) from None


def line_pieces(name: str, lines: Iterator[str]) -> Iterator[Piece]:
    number = 1
    for share in packed(((line, 1, len(line)) for line in lines), PIECE_BYTES, PIECE_BYTES):
        yield Lines(Location(name, "line", number), share)
        number += len(share)


def array_pieces(name: str, lines: Iterator[str]) -> Iterator[Piece]:
    parts, size = [], 0
    for part in lines:
        parts.append(part)
        if (size := size + len(part)) > MAX_ARRAY_CHARACTERS:
            raise invalid(
                [], f"{name} is an array of over {MAX_ARRAY_CHARACTERS:,} characters; save it as JSON Lines"
            )
    try:
        rows = _parse("".join(parts), "give one array of objects")
    except ScopefuseError as fault:
        raise invalid([], f"{name} {fault}") from None
    assert isinstance(rows, list)
    numbered = enumerate(rows, 1)
    while share := list(itertools.islice(numbered, ROWS_PER_PIECE)):
        yield Values(Location(name, "row", share[0][0]), share, size * len(share) // len(rows))


def _parse(text: str, remedy: str) -> object:
    try:
        # Not orjson, which would round an integer beyond 64 bits without a word.
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        reason = f"{error.msg.removesuffix(' at')} at {line}column {error.colno}"
        raise invalid([], f"is not JSON ({reason}); {remedy}") from None
    except (ValueError, RecursionError):
        raise invalid([], "holds a number too long, or nesting too deep, to read") from None
