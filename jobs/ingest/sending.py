"""The second pass, through a server: the spool's rows go as batches."""

import asyncio
import itertools
import operator
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

import orjson

from cluster.concurrency.gathering import gather_or_cancel
from cluster.models.failures import Pause, is_bad_text, is_busy
from jobs.ingest.rejected_texts import rejection
from jobs.ingest.shares import Share, shares_of
from jobs.ingest.spool import Spool
from jobs.runtime.job import Job
from jobs.runtime.packing import packed
from schemas.api.artifacts import MAX_BATCH
from schemas.errors import ScopefuseError
from schemas.fields import MAX_BODY_BYTES

MAX_BATCH_BYTES = MAX_BODY_BYTES // 2  # leaves room for the request around the items
# Batches are sent in waves: those of a wave that go to one shard share a commit.
WAVE_ROWS = 2 * MAX_BATCH
WAVE_BYTES = 2 * MAX_BATCH_BYTES
SHARE_ROWS = 50_000
SERVER_IS_BUSY = ("rate_limited", "server_overloaded")

Send = Callable[[str, bytes], Awaitable[object]]
"""Writes an encoded `BatchRequest` to a scope."""


class Batch(NamedTuple):
    scope_id: str
    items: list[bytes]
    embed: bool

    def body(self) -> bytes:
        return orjson.dumps({"artifacts": list(map(orjson.Fragment, self.items)), "embed": self.embed})

    def halves(self) -> list["Batch"]:
        middle = len(self.items) // 2
        return [self._replace(items=items) for items in (self.items[:middle], self.items[middle:]) if items]


def send_rows(job: Job, spool: Spool, send: Send, embed: bool) -> None:
    job.begin("Sorting rows", None)
    shares = shares_of(job, spool, 1, SHARE_ROWS)
    job.begin("Writing rows", spool.rows)
    job.driver.wait_for(_send_all(job, _batches(shares, embed), send))


async def _send_all(job: Job, batches: Iterator[Batch], send: Send) -> None:
    pause = Pause()

    async def write(batch: Batch) -> None:
        left = [batch]
        while left:
            try:
                await send(batch.scope_id, (part := left.pop(0)).body())
            except ScopefuseError as error:
                left[:0] = await instead_of(part, error)
            else:
                pause.end()
                job.advance(len(part.items))

    async def instead_of(batch: Batch, error: ScopefuseError) -> list[Batch]:
        if is_bad_text(error):
            if len(batch.items) > 1:
                return batch.halves()
            item = orjson.loads(batch.items[0])
            job.fail_each([rejection(batch.scope_id, item, str(error))])
            return [batch._replace(embed=False)]
        if not (is_busy(error) or error.code in SERVER_IS_BUSY):
            raise error
        await asyncio.sleep(pause.after(error, (error.details or {}).get("retry_after", 0)))
        # The server drops the vectors of a write that fails, so one beyond the model's allowance never passes.
        return batch.halves() if is_busy(error) else [batch]

    sized = ((batch, len(batch.items), sum(map(len, batch.items))) for batch in batches)
    for wave in packed(sized, WAVE_ROWS, WAVE_BYTES):
        await gather_or_cancel(map(write, wave))


def _batches(shares: Iterator[Share], embed: bool) -> Iterator[Batch]:
    in_order = (row for share in shares for row in share.items())
    for scope_id, rows in itertools.groupby(in_order, operator.itemgetter(0)):
        for items in packed(((item, 1, len(item)) for *_, item in rows), MAX_BATCH, MAX_BATCH_BYTES):
            yield Batch(scope_id, items, embed)
