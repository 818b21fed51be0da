"""Merging fragments, refreshing indexes and removing old versions."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any

import pyarrow as pa

from cluster.maintenance.purge import purge
from cluster.maintenance.reconciler import reconcile, salvage_revocations
from cluster.maintenance.vector_indexing import (
    index_vectors,
    move_huge_scopes,
    rebuild_damaged,
    remove_tables,
    spent_vector_tables,
)
from cluster.store import NO_ROWS, Shard, Table
from cluster.store.cleaning import refresh_index, remove_history, repair
from cluster.store.merging import (
    Dropped,
    Merge,
    fragments_with_dropped,
    plan_merges,
    run_merge,
    tidy_shard,
    unchanged,
)
from cluster.store.refusals import DISK_FULL, OVER_QUOTA
from cluster.store.scope_group import Changes, ScopeGroup
from cluster.tables.query_log import fragments_with_expired, without_expired
from jobs.runtime.job import Job
from jobs.runtime.scopes import in_cohorts, records_by_shard
from jobs.runtime.worker import Worker
from schemas.storage.records import ScopeRecord

FEW_BYTES = 256 * 2**20  # up to here the work takes less time than starting Ray

Tidy = Callable[[pa.Table], pa.Table]


def compact(job: Job, drops: Collection[str], only: Collection[str]) -> dict[str, Any]:
    """`drops` holds the states of the vectors to drop. Scopes stand for their shards, except in dropping."""
    store = job.store
    job.begin("Surveying shards", None)
    merges: list[tuple[Table, Merge, Tidy]] = []
    shards, scopes, repaired = [], 0, 0
    for shard, records in records_by_shard(job, only):
        shards.append(shard)
        if versions := _repair(job, shard):
            reconcile(store, rebuild=True)  # at once, since what those versions erased is being served
            repaired += versions
        scopes += _drop(shard, drops, [id_ for id_, own in records.items() if _without(drops, own, 0) != own])
    others = [] if only else [store.keys, store.analyzers, store.jobs, store.queries]
    if others:
        salvage_revocations(store)
    repaired += sum(_repair(job, table) for table in others)
    if store.keys.place.write_probe.refusal() in (DISK_FULL, OVER_QUOTA):  # which may make room for the rest
        remove_history([*shards, *others], job.settings.jobs.cleanup_grace)
    reconcile(store, rebuild=True)  # a repair may have given up an erasure or a revocation
    # Each with the scopes that have left it, whose tables are surveyed, unreadable or not asked for.
    homes = {shard: shard.fragment_map.moved for shard in shards if shard.owner is None}
    erasures = purge(store, shards, job.settings)
    huge_rows = job.settings.huge_scope_rows
    moved = sum(move_huge_scopes(store, home, huge_rows) for home in homes)
    shards += [store.own_table(hash_) for home, known in homes.items() for hash_ in home.moved() - known]

    for shard in shards:
        dropped: Dropped = {id_: own.dropped for id_, own in shard.scope_records().items() if own.dropped}
        tidy = functools.partial(tidy_shard, dropped)
        merges += [
            (shard, merge, tidy) for merge in plan_merges(shard, fragments_with_dropped(shard, dropped))
        ]
    if not only:
        others.remove(store.jobs)  # it looks after itself, and this job writes to it
        merges += [
            (table, merge, unchanged)
            for table in (store.keys, store.analyzers)
            for merge in plan_merges(table)
        ]
        expired = fragments_with_expired(store.queries)
        merges += [(store.queries, merge, without_expired) for merge in plan_merges(store.queries, expired)]

    fragments = _merge_all(job, merges) if merges else 0
    indexes = sum(
        done for _, done in job.map((None, functools.partial(_index, shard.name)) for shard in homes)
    )
    job.begin("Indexing the vectors of huge scopes", None)
    owners = [shard.owner for shard in shards if shard.owner is not None]
    indexes += sum(index_vectors(store, store.own_table(owner), huge_rows) for owner in owners)
    for name in (
        name for owner in owners for name in rebuild_damaged(store, store.own_table(owner), huge_rows)
    ):
        job.display.remark(f"note: rebuilt the damaged vector table {name}")
        indexes += 1
    if fragments or indexes:
        job.report_to_store()
    job.begin("Removing old versions", None)
    spent = [name for owner in owners for name in spent_vector_tables(store, owner)]
    versions, freed = remove_history([*shards, *others], job.settings.jobs.cleanup_grace)
    remove_tables(store, spent)
    return {
        "fragments_merged": fragments,
        "indexes_refreshed": indexes,
        "versions_removed": versions,
        "bytes_removed": freed,
        "scopes_with_drops": scopes,
        "scopes_moved": moved,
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
    makers = {*record.other_models, *record.previous_analyzers} - {*models, *analyzers}
    dropped = record.dropped | dict.fromkeys(sorted(makers), seq)
    return dataclasses.replace(record, other_models=models, previous_analyzers=analyzers, dropped=dropped)


def _drop(shard: Shard, drops: Collection[str], scope_ids: list[str]) -> int:
    """This only declares them void, in one step that no job can miss. Merges then leave them out."""

    def decide(cohort: ScopeGroup, _: pa.Table) -> Changes:
        return NO_ROWS, {
            id_: _without(drops, own, cohort.seqs[id_] + 1) for id_, own in cohort.records.items()
        }

    for group in in_cohorts(shard, scope_ids):
        cohort = ScopeGroup(shard, group)
        cohort.commit(functools.partial(decide, cohort))
    return len(scope_ids)


def _merge_all(job: Job, merges: list[tuple[Table, Merge, Tidy]]) -> int:
    job.begin("Merging fragments", sum(len(merge.fragment_ids) for _, merge, _ in merges))
    job.report_to_store()
    job.scale_out(sum(merge.nbytes for _, merge, _ in merges) > FEW_BYTES, _open_store)
    merged = 0
    tasks = ((merge, functools.partial(_merge, table.name, merge, tidy)) for table, merge, tidy in merges)
    for merge, landed in job.map(tasks):
        merged += len(merge.fragment_ids) * landed
        job.advance(len(merge.fragment_ids))
    return merged


def _open_store(worker: Worker) -> None:
    worker.store.check()


def _merge(table: str, merge: Merge, tidy: Tidy, worker: Worker) -> bool:
    return run_merge(worker.store.table(table), merge, tidy)


def _index(table: str, worker: Worker) -> bool:
    return refresh_index(worker.store.table(table))
