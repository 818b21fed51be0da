"""Reindexing a whole store, one group of scopes after another."""

from collections import Counter
from collections.abc import Collection, Iterator

import pyarrow as pa

from cluster.store import LogTable
from cluster.store.scope_group import ScopeGroup
from jobs.reindex.reindexing import Reindexing
from jobs.reindex.run import ReindexRun, Task
from jobs.runtime.job import Job
from jobs.runtime.scopes import in_groups, records_by_table

# Each sweep takes the scopes that were created during the one before.
MAX_SWEEPS = 10

Group = tuple[LogTable, list[str]]


def reindex(job: Job, reindexing: Reindexing, only: Collection[str]) -> Counter[str]:
    """Counts the `records` that got passages, and the `scopes` that switched."""
    tally = Counter(records=0, scopes=0)
    seen: set[str] = set()
    job.begin("Surveying scopes", None)
    for _ in range(MAX_SWEEPS):
        if not _take_unseen(job, reindexing, only, seen, tally):
            break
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
        if (run := ReindexRun(job, reindexing, ScopeGroup(*group), tally)).has_work:
            groups.append(group)
            total += len(run.lacking)
    if groups:
        job.begin(reindexing.stage, tally["records"] + total, tally["records"])
        job.report_to_store()
        job.scale_out(total > reindexing.few_records, reindexing.prepare, reindexing.wants_gpus)
        _sweep(job, reindexing, groups, job.task_size(total, *reindexing.task_sizes), tally)
    return bool(groups)


def _unseen_groups(
    job: Job, reindexing: Reindexing, only: Collection[str], seen: set[str]
) -> Iterator[Group]:
    """A scope is taken once, or two jobs with different targets would undo each other's work for ever."""
    for table, records in records_by_table(job, only):
        wanted = [id_ for id_, record in records.items() if id_ not in seen and reindexing.concerns(record)]
        seen.update(wanted)
        yield from ((table, scope_ids) for scope_ids in in_groups(table, wanted))


def _sweep(
    job: Job, reindexing: Reindexing, groups: list[Group], task_size: int, tally: Counter[str]
) -> None:
    busy: list[ReindexRun] = []

    def end(run: ReindexRun) -> None:
        if not run.try_to_finish():
            busy.append(run)

    def tasks() -> Iterator[tuple[tuple[ReindexRun, pa.Table, bool], Task]]:
        for group in groups:
            run = ReindexRun(job, reindexing, ScopeGroup(*group), tally)
            if not (left := len(run.lacking)):
                end(run)
            for keys, task in run.tasks(task_size) if left else ():
                left -= len(keys)
                yield (run, keys, not left), task

    for (run, keys, is_last), made in job.map(tasks()):
        run.commit(keys, made)
        if is_last:
            end(run)
    for run in busy:
        run.finish(task_size)
