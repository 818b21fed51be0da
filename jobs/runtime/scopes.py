"""The scopes that a job is to cover."""

from collections.abc import Collection, Iterator

from cluster.store import Shard, scope_hash
from jobs.runtime.job import Job
from jobs.runtime.packing import packed
from schemas.errors import ScopefuseError, scope_not_found
from schemas.storage.records import ScopeRecord

# A cohort's keys are held in memory. One scope with more rows is a cohort by itself.
COHORT_ROWS = 50_000
COHORT_SCOPES = 2_000


def records_by_shard(job: Job, only: Collection[str]) -> Iterator[tuple[Shard, dict[str, ScopeRecord]]]:
    """No ids mean every scope, with one shard's in memory at a time. An unknown id is refused at once."""
    store = job.store
    if not only:
        return _of_readable_shards(job)
    chosen: dict[Shard, dict[str, ScopeRecord]] = {}
    while unread := [shard for shard in dict.fromkeys(map(store.shard_of, only)) if shard not in chosen]:
        for shard in unread:  # which may show that a scope has moved
            chosen[shard] = {id_: record for id_, record in shard.scope_records().items() if id_ in only}
    for scope_id in only:
        if scope_id not in chosen[store.shard_of(scope_id)]:
            raise scope_not_found(scope_id)
    return ((shard, records) for shard, records in chosen.items() if records)


def _of_readable_shards(job: Job) -> Iterator[tuple[Shard, dict[str, ScopeRecord]]]:
    for shard in job.store.logs():
        try:
            records = shard.scope_records()
        except ScopefuseError as error:
            if {
                "shard": shard.name,
                "reason": (reason := f"{error} ({error.__cause__})"),
            } not in job.failures:
                job.fail(reason, shard=shard.name)
        else:
            yield shard, records


def in_cohorts(shard: Shard, scope_ids: Collection[str]) -> Iterator[list[str]]:
    """In the order in which a compacted shard holds them."""
    if scope_ids:
        rows = shard.rows_by_scope_hash()
        ordered = sorted((scope_hash(scope_id), scope_id) for scope_id in scope_ids)
        yield from packed(((id_, 1, rows[hash_]) for hash_, id_ in ordered), COHORT_SCOPES, COHORT_ROWS)
