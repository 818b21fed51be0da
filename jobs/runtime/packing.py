"""Cutting a stream into packs of bounded size."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Piece = TypeVar("Piece")


def packed(pieces: Iterable[tuple[Piece, int, int]], max_count: int, max_size: int) -> Iterator[list[Piece]]:
    """Consecutive pieces, each given with its count and size, as many as fit. One that is too large goes alone."""
    pack: list[Piece] = []
    count = size = 0
    for piece, more_count, more_size in pieces:
        count, size = count + more_count, size + more_size
        if pack and (count > max_count or size > max_size):
            yield pack
            pack, count, size = [], more_count, more_size
        pack.append(piece)
    if pack:
        yield pack
