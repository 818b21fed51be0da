"""The second pass, straight to the store. Each task drafts and commits a share."""

import asyncio
import functools
import uuid
from collections.abc import Callable, Iterator
from typing import NamedTuple

import orjson
import pyarrow.compute as pc

from cluster.engine import Engine
from cluster.failpoints import failpoint
from cluster.tables.analyzers import publish_analyzer
from cluster.writes.batch import put_batch
from cluster.writes.draft import Draft
from cluster.writes.memory_facts import later_by
from jobs.ingest.destination import Destination
from jobs.ingest.drafting import ScopeBatch
from jobs.ingest.rejected_texts import draft_around_rejections
from jobs.ingest.shares import Share, shares_of
from jobs.ingest.spool import Spool
from jobs.runtime.huge_scopes import index_huge_scopes, move_huge_scopes
from jobs.runtime.job import Failure, Job
from jobs.runtime.worker import Worker
from schemas.errors import ScopefuseError
from schemas.families import SKILL
from schemas.fields import current_time, microseconds

# The fewest and the most rows that are worth a commit.
TEXT_TASK_SIZES = 2048, 4096
EMBEDDING_TASK_SIZES = 128, 2048


class _Load(NamedTuple):
    id: str
    family: str
    analyzer: str
    """Of new scopes."""
    embed: bool


class _Written(NamedTuple):
    rows: int
    failures: list[Failure]
    seq: int | None
    """Of its commit, if that was for one scope."""


def write_rows(job: Job, spool: Spool, family: str, embed: bool) -> None:
    job.begin("Sorting rows", None)
    job.report_to_store()
    load = _Load(uuid.uuid4().hex, family, publish_analyzer(job.store, job.settings), embed)
    size = job.task_size(spool.rows, *(EMBEDDING_TASK_SIZES if embed else TEXT_TASK_SIZES))
    huge = spool.scope_sizes().filter(pc.field("rows") >= job.settings.huge_scope_rows)["hash"].to_pylist()
    move_huge_scopes(job, huge)
    shares = shares_of(job, spool, job.store.shard_count, size)

    def tasks() -> Iterator[tuple[list[int], Callable[[Worker], _Written]]]:
        loaded: list[int] = []
        now = current_time()
        for share in shares:
            # By one clock, and with a microsecond for each earlier row, so that `created` follows the file
            # unless another writer overtakes the load.
            now = max(current_time(), later_by(size / 1e6 * share.continues, now), key=microseconds)
            loaded = loaded if share.continues else []
            yield loaded, functools.partial(_write, share, load, now, tuple(loaded))

    job.begin("Writing rows", spool.rows)
    for loaded, written in job.map(tasks(), job.tasks_left(size), is_chain=True):
        loaded += filter(None, [written.seq])
        job.fail_each(written.failures)
        job.advance(written.rows)
    if embed and huge:
        job.dismiss_workers()
        index_huge_scopes(job, huge)


def _write(share: Share, load: _Load, now: str, loaded: tuple[int, ...], worker: Worker) -> _Written:
    if not (rows := share.items()):  # they were copies
        if share.continues:
            worker.await_predecessor()
        return _Written(0, [], None)
    scope_ids, shard = frozenset(row[0] for row in rows), worker.store.shard_of(rows[0][0])
    destination = worker.kept_until_the_next(
        (load.id, scope_ids), lambda: Destination(shard, scope_ids, load.family)
    )
    parts, failures = destination.parts(rows, now, loaded if len(scope_ids) == 1 else ()), list[Failure]()
    if load.family == SKILL.name:
        parts = [_without_retired(part, load.analyzer, failures) for part in parts]
    drafted, rejected = draft_around_rejections(parts, load.analyzer, load.embed, worker)
    failpoint("ingest.before_commit")
    if share.continues:
        worker.await_predecessor()
    outdated, seqs = worker.urgently(lambda: destination.commit(rows, drafted))
    if again := [part for part in parts if part.scope_id in outdated]:
        worker.wait_for(_write_through_engine(worker, again, load.embed))
    return _Written(len(rows), failures + rejected, seqs.get(rows[0][0]) if len(scope_ids) == 1 else None)


def _without_retired(part: ScopeBatch, analyzer: str, failures: list[Failure]) -> ScopeBatch:
    """A row that would revise a retired skill is named and left out, so that it does not block the others."""
    items = []
    for item in part.items():
        try:
            if item["artifact_id"] in part.heads:
                put_batch([item], Draft(part.scope_id, part, analyzer, None))
            items.append(item)
        except ScopefuseError as error:
            reason = (error.details or {}).get("reason", str(error))
            failures.append(Failure(reason, {"scope": part.scope_id, "id": item["artifact_id"]}))
    return part._replace(encoded_items=orjson.dumps(items))


async def _write_through_engine(worker: Worker, parts: list[ScopeBatch], embed: bool) -> None:
    """As a server would: slower, but no other writer can come between."""
    engine = worker.kept("engine", lambda: Engine.in_process(worker.settings, worker.store, embed))
    edits = ((part.scope_id, functools.partial(put_batch, part.items())) for part in parts)
    await asyncio.gather(*(engine.writer.write(scope_id, edit, embed=embed) for scope_id, edit in edits))
