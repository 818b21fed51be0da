"""The scopes that a job is to cover."""

from collections.abc import Collection, Iterable, Iterator

from cluster.store import LogTable, scope_hash
from jobs.runtime.job import Job
from jobs.runtime.packing import packed
from schemas.errors import ScopefuseError, scope_not_found
from schemas.storage.records import ScopeRecord

# A group's keys are held in memory. One scope with more rows is a group by itself.
GROUP_ROWS = 50_000
GROUP_SCOPES = 2_000


def records_by_table(job: Job, only: Collection[str]) -> Iterable[tuple[LogTable, dict[str, ScopeRecord]]]:
    """No ids mean every scope, with one table's in memory at a time. An unknown id is refused at once."""

    def report(table: LogTable, error: ScopefuseError) -> None:
        if {"shard": table.name, "reason": (reason := f"{error} ({error.__cause__})")} not in job.failures:
            job.fail(reason, shard=table.name)

    if not only:
        return job.store.records_by_table(unreadable=report)
    chosen = [(table, records) for table, records in job.store.records_by_table(only) if records]
    found = {scope_id for _, records in chosen for scope_id in records}
    for scope_id in only:
        if scope_id not in found:
            raise scope_not_found(scope_id)
    return chosen


def in_groups(table: LogTable, scope_ids: Collection[str]) -> Iterator[list[str]]:
    """In the order in which a compacted shard holds them."""
    if scope_ids:
        rows = table.rows_by_scope_hash()
        ordered = sorted((scope_hash(scope_id), scope_id) for scope_id in scope_ids)
        yield from packed(((id_, 1, rows[hash_]) for hash_, id_ in ordered), GROUP_SCOPES, GROUP_ROWS)
