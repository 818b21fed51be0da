"""Erasing scopes, down to their bytes."""

from collections.abc import Collection
from typing import Any

from cluster.engine import Engine
from cluster.maintenance.purge import finish_purge, purge
from cluster.maintenance.reconciler import copy_tombstones
from cluster.store.tombstones import tombstones_in
from jobs.runtime.job import Job
from schemas.errors import scope_not_found


def erase(job: Job, scope_ids: Collection[str]) -> dict[str, Any]:
    """A scope that has been erased before is no fault: its purge may be what is left to do."""
    store = job.store
    existing: list[str] = []
    for scope_id in scope_ids:
        (group := store.group_of(scope_id)).take_changes()
        if not group.seqs[scope_id]:
            raise scope_not_found(scope_id)
        existing += group.records
    job.begin("Erasing", None)
    job.report_to_store()
    engine = Engine.in_process(job.settings, store, with_models=False)
    for scope_id in existing:
        job.driver.wait_for(engine.erase_scope(scope_id))
    # A run that was killed may have left one copy.
    copy_tombstones(store, [t for table in store.log_tables(scope_ids) for t in tombstones_in(table)[0]])
    if not purge(store, store.log_tables(scope_ids), job.settings):
        finish_purge(store, store.log_tables(scope_ids), job.settings.jobs.cleanup_grace)
    return {"scopes": len(scope_ids)}
