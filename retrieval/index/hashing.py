"""Texts as 64-bit hashes, and hashes as consecutive numbers.

The hash is SipHash-1-3 (Aumasson and Bernstein, 2012) with a random key for each process, so no text can be made to
collide. Among a million tokens, a query's token meets another's hash once in 10**13 times.
"""

import secrets
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from retrieval.kernels import Bytes, Ints, Longs, Out, kernel

ABSENT = -1
_KEY = secrets.randbits(63), secrets.randbits(63)


class Strings(NamedTuple):
    """Stretches of UTF-8."""

    data: Bytes
    starts: Longs
    ends: Longs

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Strings":
        encoded = list(map(str.encode, texts))
        edges = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64, len(encoded) + 1)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), edges[:-1], edges[1:])

    @classmethod
    def in_column(cls, column: pa.Array) -> "Strings":
        """Without a copy of the text."""
        _, offsets, data = column.buffers()
        edges = np.frombuffer(offsets, np.int32 if column.type == pa.string() else np.int64)
        edges = edges[column.offset : column.offset + len(column) + 1].astype(np.int64, copy=False)
        return cls(np.frombuffer(data or b"", np.uint8), edges[:-1], edges[1:])

    def hashes(self) -> Longs:
        return siphash(*self, *_KEY)


@kernel
def siphash(data: Bytes, starts: Longs, ends: Longs, key: int, rest_of_key: int) -> Longs:
    hashes, word = np.empty(len(starts), np.int64), np.uint64

    def rotated(value: np.uint64, bits: int) -> np.uint64:
        return value << word(bits) | value >> word(64 - bits)

    for text in range(len(starts)):
        a, b = word(key) ^ word(0x736F6D6570736575), word(rest_of_key) ^ word(0x646F72616E646F6D)
        c, d = word(key) ^ word(0x6C7967656E657261), word(rest_of_key) ^ word(0x7465646279746573)
        start, length = starts[text], ends[text] - starts[text]
        blocks = length // 8 + 1
        for step in range(blocks + 3):
            block = word(length) << word(56) if step == blocks - 1 else word(0)
            for at in range(min(8, length - 8 * step)):
                block |= word(data[start + 8 * step + at]) << word(8 * at)
            c ^= word(0xFF if step == blocks else 0)
            d ^= block
            a, c = a + b, c + d
            b, d = rotated(b, 13) ^ a, rotated(d, 16) ^ c
            a, c = rotated(a, 32) + d, c + b
            b, d = rotated(b, 17) ^ c, rotated(d, 21) ^ a
            a, c = a ^ block, rotated(c, 32)
        hashes[text] = np.int64(a ^ b ^ c ^ d)
    return hashes


class Numbering:
    """Numbers distinct hashes from 0, in the order in which they come. It takes 16 to 32 bytes for each."""

    def __init__(self) -> None:
        self._slots, self._hashes, self._count = np.full(2, ABSENT, np.int32), np.zeros(1, np.int64), 0

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._hashes.nbytes

    def add(self, hashes: Longs) -> Longs:
        numbers, self._slots, self._hashes, self._count = _add(self._slots, self._hashes, self._count, hashes)
        return numbers

    def find(self, hashes: Longs) -> Longs:
        """Each one's number, or ABSENT."""
        return _find(self._slots, self._hashes, hashes)


@kernel
def _add(slots: Out[Ints], known: Out[Longs], count: int, hashes: Longs) -> tuple[Longs, Ints, Longs, int]:
    """Open addressing, in a table that is at most half full."""
    numbers = np.empty(len(hashes), np.int64)
    for at, hash_ in enumerate(hashes):
        if count == len(known):
            earlier, known, slots = known, np.empty(2 * count, np.int64), np.empty(4 * count, np.int32)
            known[:], slots[:] = 0, ABSENT
            for number in range(count):
                slot = known[number] = earlier[number]
                while slots[slot & len(slots) - 1] != ABSENT:
                    slot = (slot & len(slots) - 1) + 1
                slots[slot & len(slots) - 1] = number
        slot = hash_ & len(slots) - 1
        while slots[slot] != ABSENT and known[slots[slot]] != hash_:
            slot = slot + 1 & len(slots) - 1
        if slots[slot] == ABSENT:
            slots[slot], known[count], count = count, hash_, count + 1
        numbers[at] = slots[slot]
    return numbers, slots, known, count


@kernel
def _find(slots: Ints, known: Longs, hashes: Longs) -> Longs:
    numbers = np.empty(len(hashes), np.int64)
    for at, hash_ in enumerate(hashes):
        slot = hash_ & len(slots) - 1
        while slots[slot] != ABSENT and known[slots[slot]] != hash_:
            slot = slot + 1 & len(slots) - 1
        numbers[at] = slots[slot]
    return numbers
