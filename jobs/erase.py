"""Erasing scopes, down to their bytes."""

from collections.abc import Collection
from typing import Any

from cluster.engine import Engine
from cluster.purge import purge, remove_history
from cluster.store.cohort import Cohort
from jobs.job import Job
from schemas.errors import scope_not_found


def erase(job: Job, scope_ids: Collection[str]) -> dict[str, Any]:
    """A scope that has been erased before is no fault: its purge may be what is left to do."""
    store = job.tools.store
    existing: list[str] = []
    for scope_id in scope_ids:
        (cohort := Cohort(store.shard_of(scope_id), [scope_id])).take_news()
        if not cohort.seqs[scope_id]:
            raise scope_not_found(scope_id)
        existing += cohort.records
    job.begin("Erasing", None)
    job.report_to_store()
    engine = Engine.in_process(job.settings, store, with_models=False)
    for scope_id in existing:
        job.tools.wait_for(engine.erase_scope(scope_id))
    shards, grace = set(map(store.shard_of, scope_ids)), job.settings.jobs.cleanup_grace
    if not purge(store, shards, grace):
        remove_history(list(shards), grace)  # the last step of a purge, which may be another process's
    return {"scopes": len(scope_ids)}
