"""Loading files of rows, in two passes: check every row, and only then write."""

import asyncio
import itertools
import operator
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import orjson

from jobs.jsonl import read_jsonl
from jobs.spool import Spool
from schemas.artifacts import MAX_BATCH
from schemas.errors import ScopefuseError
from schemas.families import Family
from schemas.fields import MAX_BODY_BYTES
from schemas.rows import parse_row

MAX_BATCH_BYTES = MAX_BODY_BYTES // 2  # leaves room for the request around the items
# Batches are sent in waves: those of a wave that go to one shard share a commit.
WAVE_ROWS = 2 * MAX_BATCH
WAVE_BYTES = 2 * MAX_BATCH_BYTES
MAX_REPORTED_KEYS = 20

Piece = TypeVar("Piece")
Send = Callable[[str, bytes], Awaitable[object]]
"""Writes an encoded `BatchRequest` to a scope."""
Advance = Callable[[int], object]
"""Is told how many more rows are done."""


class Batch(NamedTuple):
    scope_id: str
    rows: int
    body: bytes


def check_files(
    files: Iterable[Path], family: Family, scope_id: str | None, spool: Spool, advance: Advance
) -> list[str]:
    """Fill the spool, or refuse the first bad row. Returns the keys that went into metadata."""
    other_keys: dict[str, None] = {}
    for place, value in itertools.chain.from_iterable(map(read_jsonl, files)):
        try:
            row = parse_row(value, family, scope_id)
            spool.add(place, row)
        except ScopefuseError as fault:
            raise place.refusal(fault) from None
        if len(other_keys) < MAX_REPORTED_KEYS:
            other_keys |= dict.fromkeys(row.other_keys)
        advance(1)
    return list(other_keys)[:MAX_REPORTED_KEYS]


async def write_rows(spool: Spool, send: Send, embed: bool, advance: Advance) -> None:
    async def write(batch: Batch) -> None:
        await send(batch.scope_id, batch.body)
        advance(batch.rows)

    for wave in _packed(_batches(spool, embed), lambda b: (b.rows, len(b.body)), WAVE_ROWS, WAVE_BYTES):
        try:
            async with asyncio.TaskGroup() as tasks:
                for batch in wave:
                    tasks.create_task(write(batch))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None


def _batches(spool: Spool, embed: bool) -> Iterator[Batch]:
    for scope_id, rows in itertools.groupby(spool.items(), operator.itemgetter(0)):
        for items in _packed((item for _, item in rows), lambda i: (1, len(i)), MAX_BATCH, MAX_BATCH_BYTES):
            request = {"artifacts": [orjson.Fragment(item) for item in items], "embed": embed}
            yield Batch(scope_id, len(items), orjson.dumps(request))


def _packed(
    pieces: Iterable[Piece], measure: Callable[[Piece], tuple[int, int]], max_rows: int, max_bytes: int
) -> Iterator[list[Piece]]:
    """Consecutive pieces, as many as fit. `measure` gives a piece's rows and bytes."""
    pack: list[Piece] = []
    rows = nbytes = 0
    for piece in pieces:
        more_rows, more_bytes = measure(piece)
        if pack and (rows + more_rows > max_rows or nbytes + more_bytes > max_bytes):
            yield pack
            pack, rows, nbytes = [], 0, 0
        pack.append(piece)
        rows, nbytes = rows + more_rows, nbytes + more_bytes
    if pack:
        yield pack
