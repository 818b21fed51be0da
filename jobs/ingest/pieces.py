"""A file in pieces, which any process can read the rows from."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from schemas.errors import ScopefuseError

PIECE_BYTES = 2**20


class Location(NamedTuple):
    file: str
    unit: str
    """`line` or `row`."""
    number: int

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.number}"

    def refusal(self, fault: ScopefuseError) -> ScopefuseError:
        details = {"file": self.file, self.unit: self.number} | (fault.details or {})
        return ScopefuseError(fault.code, f"{self}: {fault}", details)


class Piece(Protocol):
    @property
    def start(self) -> Location: ...

    @property
    def nbytes(self) -> int: ...

    def values(self) -> Iterator[tuple[int, object]]:
        """Each row with its number in the file."""


class Values(NamedTuple):
    """Rows that had to be parsed to be told apart."""

    start: Location
    rows: list[tuple[int, object]]
    nbytes: int

    def values(self) -> Iterator[tuple[int, object]]:
        return iter(self.rows)


def in_packs(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Small files share a task, since Ray keeps a small result in the driver's memory and cannot spill it."""
    pack, nbytes = list[Piece](), 0
    for piece in pieces:
        pack.append(piece)
        if (nbytes := nbytes + piece.nbytes) >= PIECE_BYTES // 2:
            yield pack
            pack, nbytes = [], 0
    if pack:
        yield pack
