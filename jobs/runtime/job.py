"""One run of a job: where its tasks run, and its progress."""

import dataclasses
import itertools
import logging
import math
import os
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

from cluster.ray_runtime import ray_cluster
from cluster.ray_runtime.liveness import ClusterLost
from cluster.store import Store
from cluster.tables.job_records import write_job
from jobs.runtime.blocks import BlockRef
from jobs.runtime.worker import Worker
from schemas.fields import current_time
from schemas.settings.root import Settings
from schemas.storage.jobs import HEARTBEAT_SECONDS, JobRecord

if TYPE_CHECKING:
    from jobs.runtime.pool import ActorPool

logger = logging.getLogger(__name__)

Tag = TypeVar("Tag")
Result = TypeVar("Result")

MAX_LISTED_FAILURES = 100
# A kill loses at most one task of each worker, which is then under a tenth of the work.
TASKS_PER_WORKER = 16
SUBMITTED = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # set by `ray job submit`


class Failure(NamedTuple):
    """Something that a task could not process."""

    reason: str
    names: dict[str, str]


class Display(Protocol):
    def show(self, stage: str, done: int, total: int | None) -> None: ...

    def remark(self, text: str) -> None: ...


class Job:
    """Tasks run in this process until `scale_out`, since Ray takes longer to start than a small job to finish."""

    def __init__(self, name: str, settings: Settings, display: Display, writes: bool = True) -> None:
        self.settings = settings
        self.display = display
        self.driver = Worker(settings, writes=writes)
        self.progress = JobRecord(name=name, started_at=current_time(), updated_at=current_time())
        self.failures: list[dict[str, str]] = []
        """The first `MAX_LISTED_FAILURES`."""
        self._id = uuid.uuid4().hex
        self._started = time.monotonic()
        self._startup_seconds = 0.0
        self._uncounted_cpu_seconds = time.process_time()
        self._pool: ActorPool | None = None
        self._heartbeat: threading.Thread | None = None
        self._ended = threading.Event()
        self._exits = ExitStack()

    @property
    def store(self) -> Store:
        return self.driver.store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._seconds = time.monotonic() - self._started
        self._cpu_seconds = time.process_time() - self._uncounted_cpu_seconds
        if self._pool is not None and not isinstance(error, ClusterLost):
            self._pool.close()
        if kind is None or issubclass(kind, Exception):
            self.progress.state = "failed" if kind or self.progress.failures else "done"
        else:
            self.progress.state = "interrupted"
        with self._exits:
            self._ended.set()
            if self._heartbeat:
                self._heartbeat.join()
            self.driver.close()

    def summary(self) -> dict[str, Any]:
        """The fields that every job prints. Call this after the `with` block."""
        pool = self._pool
        return {
            "failed": self.progress.failures,
            "failures": self.failures,
            "workers": 0 if pool is None else pool.most_actors,
            "gpus": 0 if pool is None else pool.gpus,
            "seconds": round(self._seconds, 2),
            "startup_seconds": round(self._startup_seconds, 2),
            "driver_cpu_seconds": round(self._cpu_seconds, 2),
            "worker_cpu_seconds": 0 if pool is None else round(pool.cpu_seconds, 2),
        }

    def scale_out(self, is_large: bool, prepare: Callable[[Worker], None], wants_gpus: bool = False) -> None:
        """Move to Ray if the work is large or the settings name a cluster. Each worker runs `prepare` first."""
        if self._pool is not None or not (is_large or self.settings.address):
            return
        started, cpu_seconds = time.monotonic(), time.process_time()
        warnings.filterwarnings("ignore", "lance is not fork-safe")  # Ray forks only to start other programs
        self.display.show("Starting Ray's workers", 0, None)
        address = self.settings.address or ("auto" if SUBMITTED in os.environ else None)
        self._exits.enter_context(ray_cluster(address))
        # Only now: Ray reads its flags when imported.
        from jobs.runtime.demand import Demand
        from jobs.runtime.pool import ActorPool

        demand = Demand(self.settings.jobs.cpus, wants_gpus, is_private=address is None)
        self._pool = ActorPool(self.driver, demand, prepare, self.display.remark)
        self._pool.start()
        self._startup_seconds = time.monotonic() - started
        self._uncounted_cpu_seconds += time.process_time() - cpu_seconds
        self._show()

    def dismiss_workers(self) -> None:
        """Frees their models and dictionaries, before a last stage that needs the memory for itself."""
        if self._pool is not None:
            self._pool.dismiss()

    def map(
        self,
        tasks: Iterable[tuple[Tag, Callable[[Worker], Result]]],
        left: Callable[[], int] = lambda: 0,
        is_chain: bool = False,
    ) -> Iterator[tuple[Tag, Result]]:
        """Yields each task's tag and result, in order, reading only a few tasks ahead. Tags are never pickled.

        `left` estimates the tasks that have yet to end, and the job asks for a worker for each.
        A task of a chain may call `Worker.await_predecessor`.
        """
        return self._map(iter(tasks), left, 0, is_chain)

    def map_to_blocks(
        self,
        tasks: Iterable[tuple[Tag, Callable[[Worker], tuple[Result, list[bytes]]]]],
        blocks: int,
        left: Callable[[], int],
    ) -> Iterator[tuple[Tag, tuple[Result, list[BlockRef]]]]:
        """As `map`, for tasks that each also make that many blocks. On Ray those stay on the workers' nodes."""
        return self._map(iter(tasks), left, blocks, False)

    def _map(
        self,
        tasks: Iterator[tuple[Tag, Callable[[Worker], Any]]],
        left: Callable[[], int],
        blocks: int,
        is_chain: bool,
    ) -> Iterator[tuple[Tag, Any]]:
        for tag, task in tasks:
            if self._pool is None:
                yield tag, task(self.driver)
            else:
                yield from self._pool.map(itertools.chain([(tag, task)], tasks), left, blocks, is_chain)

    def task_size(self, total: int, fewest: int, most: int) -> int:
        workers = 1 if self._pool is None else self.settings.jobs.cpus or len(self._pool) or 1
        return max(fewest, min(most, total // (TASKS_PER_WORKER * workers)))

    def tasks_left(self, task_size: float) -> Callable[[], int]:
        """For `map`, by the progress of the present stage."""
        return lambda: math.ceil(((self.progress.total or 0) - self.progress.done) / task_size)

    def begin(self, stage: str, total: int | None, done: int = 0) -> None:
        self.progress.stage, self.progress.done, self.progress.total = stage, done, total
        self._show()

    def advance(self, count: int) -> None:
        self.progress.done += count
        if self.progress.total is not None:
            self.progress.total = max(self.progress.total, self.progress.done)
        self._show()

    def fail(self, reason: str, **names: str) -> None:
        """Name something that could not be processed. The job goes on, and ends as failed."""
        self.progress.failures += 1
        if len(self.failures) < MAX_LISTED_FAILURES:
            self.failures.append(names | {"reason": reason})
        subject = ", ".join(f"{kind} {name!r}" for kind, name in names.items())
        self.display.remark(f"failed: {subject}: {reason}")

    def fail_each(self, failures: Iterable[Failure]) -> None:
        for reason, names in failures:
            self.fail(reason, **names)

    def report_to_store(self) -> None:
        """Starts the heartbeat. Call this once there is work, so that an idle job leaves the store as it was."""
        if self._heartbeat is None:
            self._heartbeat = threading.Thread(target=self._record_progress, args=[self.store], daemon=True)
            self._heartbeat.start()

    def _show(self) -> None:
        self.display.show(self.progress.stage, self.progress.done, self.progress.total)

    def _record_progress(self, store: Store) -> None:
        while True:
            is_last = self._ended.is_set()
            try:
                write_job(store, self._id, dataclasses.replace(self.progress, updated_at=current_time()))
            except Exception as error:  # the work itself does not depend on it
                logger.warning("note: cannot record the job's progress: %s", error)
            if is_last:
                return
            self._ended.wait(HEARTBEAT_SECONDS)
