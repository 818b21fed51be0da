"""Rows as JSON Lines, which the workers parse."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from jobs.ingest.pieces import PIECE_BYTES, Location, Piece
from jobs.ingest.readers.fences import FENCE
from jobs.ingest.readers.json_values import TOO_MUCH
from jobs.ingest.readers.sources import check_length
from jobs.runtime.packing import packed
from schemas.errors import ScopefuseError, invalid


class Lines(NamedTuple):
    start: Location
    lines: list[str]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.lines))

    def values(self) -> Iterator[tuple[int, object]]:
        for number, line in enumerate(self.lines, self.start.number):
            try:
                if check_length(line).strip() and not FENCE.fullmatch(line):
                    yield number, parse_line(line)
            except ScopefuseError as fault:
                raise self.start._replace(number=number).refusal(fault) from None


def line_pieces(name: str, lines: Iterator[str]) -> Iterator[Piece]:
    number = 1
    for share in packed(((line, 1, len(line)) for line in lines), PIECE_BYTES, PIECE_BYTES):
        yield Lines(Location(name, "line", number), share)
        number += len(share)


def parse_line(line: str) -> object:
    try:
        return json.loads(line.rstrip())
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise invalid([], f"is not JSON ({reason}); give one JSON object on each line") from None
    except (ValueError, RecursionError):
        raise invalid([], TOO_MUCH) from None
