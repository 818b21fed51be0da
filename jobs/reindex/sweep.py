"""Taking a whole store to a goal, cohort by cohort."""

from collections import Counter
from collections.abc import Collection, Iterator

import pyarrow as pa

from cluster.store import Moved, Shard
from cluster.store.scope_group import ScopeGroup
from jobs.reindex.reindexing import Reindexing
from jobs.reindex.run import Move, Task
from jobs.runtime.job import Job
from jobs.runtime.scopes import in_cohorts, records_by_shard

# Each sweep takes the scopes that were created during the one before.
MAX_SWEEPS = 10

Group = tuple[Shard, list[str]]


def convert(job: Job, reindexing: Reindexing, only: Collection[str]) -> Counter[str]:
    """Counts the `records` that got passages, and the `scopes` that arrived."""
    tally = Counter(records=0, scopes=0)
    seen: set[str] = set()
    job.begin("Surveying scopes", None)
    for _ in range(MAX_SWEEPS):
        try:
            if not _take_unseen(job, reindexing, only, seen, tally):
                break
        except Moved:  # what has been committed stays done
            seen.clear()
    else:
        job.display.remark(
            "note: scopes keep being created, so the newest may be left; change the server's settings too"
        )
    return tally


def _take_unseen(
    job: Job, reindexing: Reindexing, only: Collection[str], seen: set[str], tally: Counter[str]
) -> bool:
    """False if there was nothing to do."""
    groups, total = [], 0
    for group in _unseen_groups(job, reindexing, only, seen):
        if (move := Move(job, reindexing, ScopeGroup(*group), tally)).has_work:
            groups.append(group)
            total += len(move.lacking)
    if groups:
        job.begin(reindexing.stage, tally["records"] + total, tally["records"])
        job.report_to_store()
        job.scale_out(total > reindexing.few_records, reindexing.prepare, reindexing.wants_gpus)
        _sweep(job, reindexing, groups, job.task_size(total, *reindexing.task_sizes), tally)
    return bool(groups)


def _unseen_groups(
    job: Job, reindexing: Reindexing, only: Collection[str], seen: set[str]
) -> Iterator[Group]:
    """A scope is taken once, or two jobs with different goals would undo each other's work for ever."""
    for shard, records in records_by_shard(job, only):
        wanted = [id_ for id_, record in records.items() if id_ not in seen and reindexing.concerns(record)]
        seen.update(wanted)
        yield from ((shard, scope_ids) for scope_ids in in_cohorts(shard, wanted))


def _sweep(
    job: Job, reindexing: Reindexing, groups: list[Group], task_size: int, tally: Counter[str]
) -> None:
    busy: list[Move] = []

    def end(move: Move) -> None:
        if not move.try_to_finish():
            busy.append(move)

    def tasks() -> Iterator[tuple[tuple[Move, pa.Table, bool], Task]]:
        for group in groups:
            move = Move(job, reindexing, ScopeGroup(*group), tally)
            if not (left := len(move.lacking)):
                end(move)
            for keys, task in move.tasks(task_size) if left else ():
                left -= len(keys)
                yield (move, keys, not left), task

    for (move, keys, is_last), made in job.map(tasks()):
        move.commit(keys, made)
        if is_last:
            end(move)
    for move in busy:
        move.finish(task_size)
