"""Merging fragments, refreshing indexes and removing old versions."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from cluster.failpoints import failpoint
from cluster.maintenance.expiring import Expirer
from cluster.maintenance.purge import clear_missed_searches, purge, remove_purged_names
from cluster.maintenance.reconciler import reconcile, salvage_revocations
from cluster.maintenance.vector_indexing import (
    obsolete_vector_tables,
    rebuild_damaged,
    remove_tables,
)
from cluster.store import NO_ROWS, LogTable, Store, Table, merging
from cluster.store.cleaning import refresh_index, remove_history, repair
from cluster.store.merging import Merge, Tidy, fragments_with_dropped, plan_merges, run_merge, tidy_log
from cluster.store.moving import dedicate_tables
from cluster.store.scope_group import Decision, ScopeGroup
from cluster.store.write_failures import DISK_FULL, OVER_QUOTA
from cluster.tables.query_log import fragments_with_expired, without_expired
from jobs.runtime.huge_scopes import index_huge_scopes
from jobs.runtime.job import Job
from jobs.runtime.scopes import in_groups, records_by_table
from jobs.runtime.worker import Worker
from schemas.storage.records import ScopeRecord

FEW_BYTES = 256 * 2**20  # up to here the work takes less time than starting Ray
MERGE_ATTEMPTS = 5


def compact(job: Job, drops: Collection[str], only: Collection[str]) -> dict[str, Any]:
    """`drops` holds the states of the vectors to drop. Scopes stand for their shards, except in dropping."""
    store = job.store
    job.begin("Surveying shards", None)
    log_tables, scopes, repaired = [], 0, 0
    for table, records in records_by_table(job, only):
        log_tables.append(table)
        if versions := _repair(job, table):
            reconcile(store, rebuild=True)  # at once, since what those versions erased is being served
            repaired += versions
        scopes += _drop(table, drops, [id_ for id_, r in records.items() if _without(drops, r, 0) != r])
    others = [] if only else [store.keys, store.analyzers, store.jobs, store.queries]
    failpoint("compact.after_repair")
    if others:
        salvage_revocations(store)
    repaired += sum(_repair(job, table) for table in others)
    if store.write_failure() in (DISK_FULL, OVER_QUOTA):  # which may make room for the rest
        remove_history([*log_tables, *others], job.settings.jobs.cleanup_grace)
    reconcile(store, rebuild=True)  # a repair may have given up an erasure or a revocation
    for table in log_tables:
        Expirer(store).sweep(table)
    erasures = purge(store, log_tables, job.settings)
    shards = [table for table in log_tables if not table.is_dedicated]
    huge_rows = job.settings.huge_scope_rows
    new_tables = [table for shard in shards for table in dedicate_tables(store, shard, huge_rows)]
    log_tables += new_tables

    unmerged: list[Table] = [*log_tables]
    if not only:
        clear_missed_searches(store)
        others.remove(store.jobs)  # it looks after itself, and this job writes to it
        unmerged += others

    fragments = 0
    for _ in range(MERGE_ATTEMPTS):
        merges = [planned for table in unmerged for planned in _plan(store, table)]
        count, unmerged = _merge_all(job, merges) if merges else (0, [])
        fragments += count
    for name in (table.name for table in unmerged):
        job.display.remark(f"note: another process kept merging {name}; run `scopefuse compact` again")
    tasks = ((None, functools.partial(_index, shard.name)) for shard in shards)
    indexes = sum(done for _, done in job.map(tasks))
    dedicated = [table for table in log_tables if table.is_dedicated]
    indexes += index_huge_scopes(job, [table.owner for table in dedicated if table.owner is not None])
    for name in (name for table in dedicated for name in rebuild_damaged(store, table, huge_rows)):
        job.display.remark(f"note: rebuilt the damaged vector table {name}")
        indexes += 1
    if fragments or indexes:
        job.report_to_store()
    job.begin("Removing old versions", None)
    obsolete = [name for table in dedicated for name in obsolete_vector_tables(store, table)]
    versions, freed = remove_history([*log_tables, *others], job.settings.jobs.cleanup_grace)
    remove_tables(store, obsolete)
    for table in log_tables:
        remove_purged_names(store, table, job.settings.jobs.cleanup_grace)
    return {
        "fragments_merged": fragments,
        "indexes_refreshed": indexes,
        "versions_removed": versions,
        "bytes_removed": freed,
        "scopes_with_drops": scopes,
        "scopes_moved": len(new_tables),
        "erasures_purged": erasures,
        "damaged_versions_removed": repaired,
    }


def _repair(job: Job, table: Table) -> int:
    if count := repair(table):
        job.display.remark(
            f"note: repaired {table.name} by giving up its unreadable newest versions: {count}"
        )
    return count


def _without(drops: Collection[str], record: ScopeRecord, seq: int) -> ScopeRecord:
    models = {model: other for model, other in record.other_models.items() if other["state"] not in drops}
    analyzers = [] if "previous" in drops else record.previous_analyzers
    producers = {*record.other_models, *record.previous_analyzers} - {*models, *analyzers}
    dropped = record.dropped | dict.fromkeys(sorted(producers), seq)
    return dataclasses.replace(record, other_models=models, previous_analyzers=analyzers, dropped=dropped)


def _drop(table: LogTable, drops: Collection[str], scope_ids: list[str]) -> int:
    """This only declares them void, in one step that no job can miss. Merges then leave them out."""

    def decide(group: ScopeGroup, _: pa.Table) -> Decision:
        return NO_ROWS, {
            id_: _without(drops, record, group.seqs[id_] + 1) for id_, record in group.records.items()
        }

    for some in in_groups(table, scope_ids):
        group = ScopeGroup(table, some)
        group.commit(functools.partial(decide, group))
    return len(scope_ids)


def _plan(store: Store, table: Table) -> list[tuple[Table, Merge, Tidy]]:
    tidy: Tidy = merging.unchanged
    stale: Collection[int] = ()
    if isinstance(table, LogTable):
        dropped = {id_: r.dropped for id_, r in table.scope_records().items() if r.dropped}
        tidy, stale = functools.partial(tidy_log, dropped=dropped), fragments_with_dropped(table, dropped)
    elif table is store.queries:
        tidy, stale = without_expired, fragments_with_expired(store.queries)
    return [(table, merge, tidy) for merge in plan_merges(table, stale)]


def _merge_all(job: Job, merges: list[tuple[Table, Merge, Tidy]]) -> tuple[int, list[Table]]:
    """How many fragments were merged, and the tables in which a keeper took some of them first."""
    job.begin("Merging fragments", total := sum(len(merge.fragment_ids) for _, merge, _ in merges))
    job.report_to_store()
    job.scale_out(sum(merge.nbytes for _, merge, _ in merges) > FEW_BYTES, _open_store)
    merged, overtaken = 0, list[Table]()
    tasks = (
        ((table, merge), functools.partial(_merge, table.name, merge, tidy)) for table, merge, tidy in merges
    )
    for (table, merge), landed in job.map(tasks, job.tasks_left(total / len(merges))):
        merged += len(merge.fragment_ids) * landed
        job.advance(len(merge.fragment_ids))
        if not landed and table not in overtaken:
            overtaken.append(table)
    return merged, overtaken


def _open_store(worker: Worker) -> None:
    worker.store.check()


def _merge(table: str, merge: Merge, tidy: Tidy, worker: Worker) -> bool:
    return run_merge(worker.store.table(table), merge, tidy)


def _index(table: str, worker: Worker) -> bool:
    return refresh_index(worker.store.table(table))
