"""The store's table of recent jobs, which each commit replaces whole."""

import pyarrow as pa

from cluster.store import Snapshot, Store
from cluster.store.cleaning import old_versions, remove_versions
from schemas.storage import tables
from schemas.storage.jobs import JobRecord

KEPT_JOBS = 20  # besides those that are running
KEPT_VERSIONS = 32


def read_jobs(store: Store) -> dict[str, JobRecord]:
    """By id, oldest first."""
    rows = store.jobs.read_latest(Snapshot.to_table).to_pylist()
    return {row["job_id"]: JobRecord.decode(row["body"]) for row in rows}


def write_job(store: Store, job_id: str, record: JobRecord) -> None:
    table = store.jobs

    def attempt() -> Snapshot:
        snapshot = table.latest()
        jobs = read_jobs(store) | {job_id: record}
        ended = [id_ for id_, job in jobs.items() if job.apparent_state != "running" and id_ != job_id]
        forgotten = set(ended[:-KEPT_JOBS])
        rows = [{"job_id": id_, "body": job.encode()} for id_, job in jobs.items() if id_ not in forgotten]
        return table.append(pa.Table.from_pylist(rows, tables.JOBS), snapshot, snapshot.fragment_ids())

    if table.committing(attempt).version % KEPT_VERSIONS == 0:
        remove_versions(table, old_versions(table)[:-KEPT_VERSIONS])
