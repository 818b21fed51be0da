"""Reindexing a whole store: dividing it into tasks, which read, compute and commit by themselves."""

import dataclasses
import functools
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from cluster.store import LogTable, scope_hash
from cluster.store.scope_group import ScopeGroup
from jobs.reindex.reindexing import Reindexing
from jobs.reindex.run import ReindexRun, Report, Revision, Span
from jobs.runtime.job import Job
from jobs.runtime.packing import packed
from jobs.runtime.scopes import GROUP_ROWS, GROUP_SCOPES, in_groups, survey_tables
from jobs.runtime.worker import Worker
from schemas.storage.records import ScopeRecord

# Each sweep takes the scopes that were created during the one before.
MAX_SWEEPS = 10
CATCH_UPS = 20
FEW_ROWS = 2_000_000  # up to here surveying takes less time than starting Ray


class _Survey(NamedTuple):
    """Of one table."""

    seen: list[str]
    rows: int
    work: list[tuple[str, int, int]]
    """Each scope that has any, with its records to make and its rows."""


@dataclasses.dataclass
class _Group:
    """Some scopes of one table that have yet to switch."""

    scope_ids: set[str]
    attempts: int = 0
    tasks_left: int = 0
    failed: set[Revision] = dataclasses.field(default_factory=set)


class _Scopes(NamedTuple):
    """A group, as its tasks get it."""

    reindexing: Reindexing
    ids: list[str]
    failed: frozenset[Revision]
    attempt_id: str

    def open(self, worker: Worker) -> ReindexRun:
        return ReindexRun(
            self.reindexing, ScopeGroup(worker.store.shard_of(self.ids[0]), self.ids), self.failed
        )

    def advance(self, most: int, worker: Worker) -> Report:
        return self.open(worker).advance(most, worker)

    def make_span(self, span: Span, worker: Worker) -> Report:
        return worker.kept_until_the_next(self.attempt_id, lambda: self.open(worker)).make_span(span, worker)


_Task = tuple[tuple[_Group, _Scopes], Callable[[Worker], Report]]


def reindex(job: Job, reindexing: Reindexing, only: Collection[str]) -> Counter[str]:
    """Counts the `records` that got passages, and the `scopes` that switched."""
    tally = Counter(records=0, scopes=0)
    # A scope is taken once, or two jobs with different targets would undo each other's work for ever.
    seen: defaultdict[LogTable, set[str]] = defaultdict(set)
    job.begin("Surveying scopes", None)
    for _ in range(MAX_SWEEPS):
        surveys, total, rows = [], 0, 0
        for shard, survey in survey_tables(
            job, only, lambda shard: functools.partial(_survey, reindexing, seen[shard])
        ):
            seen[shard].update(survey.seen)
            surveys += [survey] if survey.work else []
            total += sum(lacking for _, lacking, _ in survey.work)
            rows += survey.rows
            if surveys or rows > FEW_ROWS:
                is_large = total > reindexing.few_records or rows > FEW_ROWS
                job.scale_out(is_large, reindexing.prepare, reindexing.wants_gpus)
        if not surveys:
            return tally
        job.begin(reindexing.stage, tally["records"] + total, tally["records"])
        job.report_to_store()
        size = job.task_size(total, *reindexing.task_sizes)
        _sweep(job, reindexing, deque(_groups(surveys, size)), size, tally)
    job.display.remark(
        "note: scopes keep being created, so the newest may be left; change the server's settings too"
    )
    return tally


def _survey(
    reindexing: Reindexing, seen: set[str], table: LogTable, records: dict[str, ScopeRecord]
) -> _Survey:
    wanted = [id_ for id_, record in records.items() if id_ not in seen and reindexing.concerns(record)]
    lacking: dict[str, int] = {}
    for scope_ids in in_groups(table, wanted):
        found = ReindexRun(reindexing, ScopeGroup(table, scope_ids)).scopes_with_work()
        lacking |= {id_: found[id_] for id_ in scope_ids if id_ in found}
    by_hash = table.rows_by_scope_hash() if wanted else Counter()
    rows = {id_: by_hash[scope_hash(id_)] for id_ in wanted}
    return _Survey(wanted, sum(rows.values()), [(id_, count, rows[id_]) for id_, count in lacking.items()])


def _groups(surveys: list[_Survey], task_size: int) -> Iterator[_Group]:
    fewest_rows = GROUP_ROWS // GROUP_SCOPES  # which bounds a group's scopes too
    for survey in surveys:
        sized = ((id_, lacking, max(rows, fewest_rows)) for id_, lacking, rows in survey.work)
        yield from (_Group(set(scope_ids)) for scope_ids in packed(sized, task_size, GROUP_ROWS))


def _sweep(job: Job, reindexing: Reindexing, groups: deque[_Group], size: int, tally: Counter[str]) -> None:
    """A group's first task does its work, or else returns spans of it. After those, the group is tried again."""
    ready: deque[_Task] = deque()

    def attempt(group: _Group) -> _Task:
        group.attempts, group.tasks_left = group.attempts + 1, 1
        scopes = _Scopes(reindexing, sorted(group.scope_ids), frozenset(group.failed), uuid.uuid4().hex)
        return (group, scopes), functools.partial(scopes.advance, size)

    def tasks() -> Iterator[_Task]:
        while ready or groups:
            yield ready.popleft() if ready else attempt(groups.popleft())

    while ready or groups:
        for (group, scopes), report in job.map(tasks(), job.tasks_left(size)):
            # Each worker that shares a scope would name what befalls the whole of it.
            job.fail_each(
                f for f in report.failures if "id" in f.names or f.names["scope"] in group.scope_ids
            )
            tally.update(records=report.records, scopes=report.scopes)
            job.advance(report.attempted)
            group.scope_ids -= report.closed
            group.failed |= report.failed
            group.tasks_left += len(report.spans) - 1
            spans = [((group, scopes), functools.partial(scopes.make_span, span)) for span in report.spans]
            # Catching up comes first, since more is written while it waits.
            (ready.extend if group.attempts == 1 else ready.extendleft)(spans)
            if group.tasks_left or not group.scope_ids:
                continue
            if group.attempts <= CATCH_UPS:
                ready.appendleft(attempt(group))
                continue
            reason = "it is written to faster than the job works; run the job again"
            for scope_id in sorted(group.scope_ids):
                job.fail(reason, scope=scope_id)
