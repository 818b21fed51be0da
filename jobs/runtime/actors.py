"""The Ray actor around a `Worker`. Import it inside `ray_cluster`."""

import functools
import gc
import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray.exceptions import RayError

from cluster.concurrency.allocator import note_freed, return_freed_memory
from cluster.models import failures as model_failures
from cluster.ray_runtime.internals import put_value
from jobs.runtime.worker import Worker
from schemas.settings.root import Settings

LOWEST_PRIORITY = 19
ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000  # at Python's 700, it keeps walking over a task's rows
YOUNG_GENERATIONS = 1  # the oldest holds the dictionaries, and takes 20 ms to walk
READ_AHEAD_BYTES = 32 * 2**20  # Lance would read up to 2 GiB ahead of a scan
TASK_BYTES = 128 * 2**20  # about what a task holds, and frees when it ends


class PredecessorFailed(Exception):
    """The task before has not committed, so this one has to run again after it."""


class _NoteSender(logging.Handler):
    """Leaves the newest warning for the job's terminal, since a worker that is busy with a task answers no call."""

    def emit(self, record: logging.LogRecord) -> None:
        put_value(note_key(), record.getMessage())


def note_key() -> str:
    return f"scopefuse-note-{ray.get_runtime_context().get_job_id()}"


class Actor:
    """It belongs to the job's process, so Ray kills it when that ends, however it ends."""

    def __init__(self, settings: Settings) -> None:
        # Linux lowers only the calling thread, and those that it starts later.
        (urgent := ThreadPoolExecutor(1)).submit(int).result()
        os.nice(LOWEST_PRIORITY)  # replicas on the same machine come first
        gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
        return_freed_memory(TASK_BYTES)
        os.environ.setdefault("LANCE_DEFAULT_IO_BUFFER_SIZE", str(READ_AHEAD_BYTES))
        model_failures.logger.addHandler(_NoteSender())
        self._worker = Worker(settings, threads=1, urgent=urgent)

    def run(self, task: Callable[[Worker], Any], blocks: int, predecessors: list[Any]) -> Any:
        """Returns the result with its processor seconds, and then each block as an object of its own."""
        started = time.process_time()
        self._worker.await_predecessor = functools.partial(_await, predecessors)
        result = task(self._worker)
        # Left alone, the collector counts objects, and would keep a task's few large ones, such as vectors.
        gc.collect(YOUNG_GENERATIONS)
        note_freed(TASK_BYTES)
        seconds = time.process_time() - started
        return ((result[0], seconds), *result[1]) if blocks else (result, seconds)


def _await(predecessors: list[Any]) -> None:
    try:
        ray.get(predecessors)
    except RayError:
        raise PredecessorFailed from None
