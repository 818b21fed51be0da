"""Tasks for the scopes that get a table of their own, each named by its hash."""

import functools

from cluster.maintenance.vector_indexing import index_vectors
from cluster.store.moving import dedicate_table
from jobs.runtime.job import Job
from jobs.runtime.worker import Worker


def move_huge_scopes(job: Job, hashes: list[int]) -> None:
    for _ in job.map((None, functools.partial(_move, hash_)) for hash_ in hashes):
        pass


def index_huge_scopes(job: Job, hashes: list[int]) -> int:
    """Returns how many got a new vector table."""
    job.begin("Indexing the vectors of huge scopes", None)
    return sum(count for _, count in job.map((None, functools.partial(_index, hash_)) for hash_ in hashes))


def _move(hash_: int, worker: Worker) -> None:
    worker.urgently(lambda: dedicate_table(worker.store, hash_))


def _index(hash_: int, worker: Worker) -> int:
    shard = worker.store.shard_of_hash(hash_)
    shard.moved()
    return index_vectors(worker.store, shard.dedicated(hash_), worker.settings.huge_scope_rows)
