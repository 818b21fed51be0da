"""Erasing scopes, down to their bytes."""

import functools
from collections.abc import Collection
from typing import Any

from cluster.engine import Engine
from cluster.maintenance.purge import purge
from cluster.maintenance.reconciler import copy_tombstones
from cluster.store import Shard
from cluster.store.cleaning import remove_history
from cluster.store.scope_group import ScopeGroup
from cluster.store.tombstones import tombstones_in
from jobs.runtime.job import Job
from schemas.errors import scope_not_found


def erase(job: Job, scope_ids: Collection[str]) -> dict[str, Any]:
    """A scope that has been erased before is no fault: its purge may be what is left to do."""
    store = job.store
    existing: list[str] = []
    for scope_id in scope_ids:
        cohort = store.following(scope_id, functools.partial(_state_of, scope_id))
        if not cohort.seqs[scope_id]:
            raise scope_not_found(scope_id)
        existing += cohort.records
    job.begin("Erasing", None)
    job.report_to_store()
    engine = Engine.in_process(job.settings, store, with_models=False)
    for scope_id in existing:
        job.driver.wait_for(engine.erase_scope(scope_id))
    done: set[Shard] = set()
    while shards := set(map(store.shard_of, scope_ids)) - done:  # a scope that moves takes its erasure along
        # A run that was killed may have left one copy.
        copy_tombstones(store, [own for log in shards for own in tombstones_in(log, log.latest())])
        if not purge(store, shards, job.settings):
            # The last step of a purge, which may be another process's.
            remove_history(shards, job.settings.jobs.cleanup_grace)
        done |= shards
    return {"scopes": len(scope_ids)}


def _state_of(scope_id: str, shard: Shard) -> ScopeGroup:
    (cohort := ScopeGroup(shard, [scope_id])).take_news()
    return cohort
