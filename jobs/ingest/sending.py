"""The second pass, through a server: the spool's rows go as batches."""

import asyncio
import itertools
import operator
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

import orjson

from jobs.ingest.spool import Spool
from jobs.packing import packed
from schemas.artifacts import MAX_BATCH
from schemas.fields import MAX_BODY_BYTES

MAX_BATCH_BYTES = MAX_BODY_BYTES // 2  # leaves room for the request around the items
# Batches are sent in waves: those of a wave that go to one shard share a commit.
WAVE_ROWS = 2 * MAX_BATCH
WAVE_BYTES = 2 * MAX_BATCH_BYTES

Send = Callable[[str, bytes], Awaitable[object]]
"""Writes an encoded `BatchRequest` to a scope."""


class Batch(NamedTuple):
    scope_id: str
    rows: int
    body: bytes


async def send_rows(spool: Spool, send: Send, embed: bool, advance: Callable[[int], object]) -> None:
    async def write(batch: Batch) -> None:
        await send(batch.scope_id, batch.body)
        advance(batch.rows)

    sized = ((batch, batch.rows, len(batch.body)) for batch in _batches(spool, embed))
    for wave in packed(sized, WAVE_ROWS, WAVE_BYTES):
        try:
            async with asyncio.TaskGroup() as tasks:
                for batch in wave:
                    tasks.create_task(write(batch))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None


def _batches(spool: Spool, embed: bool) -> Iterator[Batch]:
    for scope_id, rows in itertools.groupby(spool.items(), operator.itemgetter(0)):
        encoded = (item.encode() for *_, item in rows)
        for items in packed(((item, 1, len(item)) for item in encoded), MAX_BATCH, MAX_BATCH_BYTES):
            request = {"artifacts": [orjson.Fragment(item) for item in items], "embed": embed}
            yield Batch(scope_id, len(items), orjson.dumps(request))
