"""Reading JSON Lines, one line at a time."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from schemas.errors import ScopefuseError, invalid

MAX_LINE_BYTES = 16 * 2**20  # above the largest valid row, even with every character escaped


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    def refusal(self, fault: ScopefuseError) -> ScopefuseError:
        return ScopefuseError(fault.code, f"{self}: {fault}", self._asdict() | (fault.details or {}))


def read_jsonl(path: Path) -> Iterator[tuple[Place, object]]:
    """Reads the file once, so it may be a pipe."""
    try:
        with path.open("rb") as file:
            lines = iter(functools.partial(file.readline, MAX_LINE_BYTES + 1), b"")
            for number, line in enumerate(lines, 1):
                place = Place(str(path), number)
                try:
                    if (text := _decode(line)).strip():
                        yield place, _parse(text)
                except ScopefuseError as fault:
                    raise place.refusal(fault) from None
    except OSError as error:
        raise invalid([], f"cannot read {path}: {error.strerror}") from None


def _decode(line: bytes) -> str:
    if len(line) > MAX_LINE_BYTES:
        raise invalid([], f"is longer than {MAX_LINE_BYTES} bytes; give one row on each line")
    try:
        return line.decode("utf-8-sig")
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
