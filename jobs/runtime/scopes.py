"""The scopes that a job is to cover."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

from cluster.store import LogTable, scope_hash
from jobs.runtime.job import Job
from jobs.runtime.packing import packed
from jobs.runtime.worker import Worker
from schemas.errors import ScopefuseError, scope_not_found
from schemas.storage.records import ScopeRecord

Result = TypeVar("Result")
Survey = Callable[[LogTable, dict[str, ScopeRecord]], Result]

# A group's keys are held in memory. One scope with more rows is a group by itself.
GROUP_ROWS = 50_000
GROUP_SCOPES = 2_000


def records_by_table(job: Job, only: Collection[str]) -> Iterable[tuple[LogTable, dict[str, ScopeRecord]]]:
    """No ids mean every scope, with one table's in memory at a time. An unknown id is refused at once."""
    if not only:
        return job.store.records_by_table(unreadable=lambda table, error: _report(job, *_cause(table, error)))
    chosen = [(table, records) for table, records in job.store.records_by_table(only) if records]
    found = {scope_id for _, records in chosen for scope_id in records}
    for scope_id in only:
        if scope_id not in found:
            raise scope_not_found(scope_id)
    return chosen


def survey_tables(
    job: Job, only: Collection[str], survey_of: Callable[[LogTable], Survey[Result]]
) -> Iterator[tuple[LogTable, Result]]:
    """As `records_by_table`, with a task for each shard. Yields the shard and the result for each of its tables."""
    if only:
        records_by_table(job, only)
    shards: dict[LogTable, list[str]] = {} if only else {shard: [] for shard in job.store.shards()}
    for scope_id in only:
        shards.setdefault(job.store.shard_of(scope_id), []).append(scope_id)
    tasks = (
        (shard, functools.partial(_survey_shard, number, shards[shard], survey_of(shard)))
        for number, shard in enumerate(job.store.shards())
        if shard in shards
    )
    for shard, (results, unreadable) in job.map(tasks):
        for name, reason in unreadable:
            _report(job, name, reason)
        yield from ((shard, result) for result in results)


def _survey_shard(
    number: int, only: list[str], survey: Survey[Result], worker: Worker
) -> tuple[list[Result], list[tuple[str, str]]]:
    unreadable: list[tuple[str, str]] = []
    note = None if only else lambda table, error: unreadable.append(_cause(table, error))
    tables = worker.store.records_by_table(only, note, worker.store.shards()[number])
    return [survey(table, records) for table, records in tables], unreadable


def _cause(table: LogTable, error: ScopefuseError) -> tuple[str, str]:
    return table.name, f"{error} ({error.__cause__})"


def _report(job: Job, table: str, reason: str) -> None:
    if {"shard": table, "reason": reason} not in job.failures:
        job.fail(reason, shard=table)


def in_groups(table: LogTable, scope_ids: Collection[str]) -> Iterator[list[str]]:
    """In the order in which a compacted shard holds them."""
    if scope_ids:
        rows = table.rows_by_scope_hash()
        ordered = sorted((scope_hash(scope_id), scope_id) for scope_id in scope_ids)
        yield from packed(((id_, 1, rows[hash_]) for hash_, id_ in ordered), GROUP_SCOPES, GROUP_ROWS)
