"""A pool of Ray actors, each with a `Worker`. Import it inside `ray_cluster`."""

import gc
import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from cluster.models import failures as model_failures
from cluster.ray_runtime.internals import actor_state, pop_value, put_value
from cluster.ray_runtime.liveness import require_cluster
from jobs.runtime.worker import Worker
from schemas.errors import SetupError
from schemas.settings.root import Settings

Tag = TypeVar("Tag")
Task = Callable[[Worker], Any]

DEFAULT_CPU_SHARE = 0.75
LOWEST_PRIORITY = 19
TASKS_PER_ACTOR = 2  # so that the next one is there when it finishes
RESULTS_PER_ACTOR = 3  # what may wait for an earlier task, and what a kill can lose
RESTARTS = 3
ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000  # at Python's 700, it keeps walking over a task's rows
STRAGGLER_SECONDS = 60
POLL_SECONDS = 1
CPU_WAIT_SECONDS = 10  # for the first worker, when no CPU is free
RESTART_NOTE_SECONDS, RESTART_SECONDS = 15, 300  # an autoscaler needs minutes for a node
RESUME = "run the command again to go on"


class _NoteSender(logging.Handler):
    """Leaves the newest warning for the job's terminal, since a worker that is busy with a task answers no call."""

    def emit(self, record: logging.LogRecord) -> None:
        put_value(_note_key(), record.getMessage())


def _note_key() -> str:
    return f"scopefuse-note-{ray.get_runtime_context().get_job_id()}"


class Actor:
    def __init__(self, settings: Settings) -> None:
        os.nice(LOWEST_PRIORITY)  # replicas on the same machine come first
        gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
        model_failures.logger.addHandler(_NoteSender())
        self._worker = Worker(settings, threads=1)

    def run(self, task: Task) -> Any:
        return task(self._worker)


class ActorPool:
    """Runs tasks on the least busy actor. A task may run twice, if its actor dies."""

    def __init__(
        self, settings: Settings, prepare: Task, wants_gpus: bool, remark: Callable[[str], None]
    ) -> None:
        """Asks Ray for the actors. The pool is empty until `is_ready`."""
        free = ray.available_resources()
        count = settings.jobs.cpus or math.ceil(DEFAULT_CPU_SHARE * ray.cluster_resources().get("CPU", 0))
        gpus = int(free.get("GPU", 0)) if wants_gpus else 0
        count = max(1, min(count, int(free.get("CPU", 0)), gpus or count))
        remote: Any = ray.remote(Actor).options(
            num_cpus=1,
            num_gpus=min(gpus, 1),
            max_restarts=RESTARTS,
            max_task_retries=RESTARTS,
            scheduling_strategy="SPREAD",
        )
        self._starting = {(actor := remote.remote(settings)).run.remote(prepare): actor for _ in range(count)}
        self._actors: list[Any] = []
        self._running: dict[Any, int] = {}
        self._free_gpus = gpus
        # The pool's actors hold their CPUs while they start, which takes long on a busy machine.
        self._start_timeout = STRAGGLER_SECONDS if free.get("CPU", 0) >= 1 else CPU_WAIT_SECONDS
        self._remark = remark
        self.gpus = 0

    def await_start(self) -> None:
        """Returns without actors if the cluster has no room for one."""
        started = time.monotonic()
        while not self.is_ready(POLL_SECONDS):
            require_cluster()
            is_placed = any(actor_state(actor) == "ALIVE" for actor in self._starting.values())
            waited = time.monotonic() - started
            if is_placed or waited < self._start_timeout:
                continue
            if waited > STRAGGLER_SECONDS or ray.available_resources().get("CPU", 0) < 1:
                self._remark("note: the cluster has no free CPU; working in this process until it has")
                return

    def is_ready(self, timeout: float = 0) -> bool:
        if (starting := list(self._starting)) and ray.wait(starting, timeout=timeout)[0]:
            # Another job may have taken some of the CPUs meanwhile.
            ready, _ = ray.wait(starting, num_returns=len(starting), timeout=STRAGGLER_SECONDS)
            for preparation in ready:
                _result(preparation)
            self._actors, self._starting = [self._starting[preparation] for preparation in ready], {}
            self.gpus = min(self._free_gpus, len(ready))
        return bool(self._actors)

    def __len__(self) -> int:
        return len(self._actors)

    def map(self, tasks: Iterable[tuple[Tag, Task]]) -> Iterator[tuple[Tag, Any]]:
        waiting: deque[tuple[Tag, Any]] = deque()
        for tag, task in tasks:
            waiting.append((tag, self._submit(task)))
            while len(self._running) >= TASKS_PER_ACTOR * len(self):
                del self._running[self._wait_for_any(list(self._running))]
            while waiting and (
                waiting[0][1] not in self._running or len(waiting) >= RESULTS_PER_ACTOR * len(self)
            ):
                yield self._collect(*waiting.popleft())
        while waiting:
            yield self._collect(*waiting.popleft())

    def _submit(self, task: Task) -> Any:
        loads = list(self._running.values())
        index = min(range(len(self)), key=loads.count)
        self._running[result := self._actors[index].run.remote(task)] = index
        return result

    def _wait_for_any(self, results: list[Any]) -> Any:
        """Ray would wait for ever for an actor that has nowhere to restart, or whose node has died."""
        seconds = 0
        while not (done := ray.wait(results, timeout=POLL_SECONDS)[0]):
            require_cluster()
            if note := pop_value(_note_key()):
                self._remark(note)
            is_restarting = any(actor_state(actor) == "RESTARTING" for actor in self._actors)
            seconds = seconds + POLL_SECONDS if is_restarting else 0
            if seconds == RESTART_NOTE_SECONDS:
                self._remark("note: a worker was lost; waiting for a free CPU to start another")
            if seconds >= RESTART_SECONDS:
                raise SetupError(f"a worker was lost, and the cluster has no free CPU for another; {RESUME}")
        return done[0]

    def _collect(self, tag: Tag, result: Any) -> tuple[Tag, Any]:
        self._running.pop(self._wait_for_any([result]), None)
        return tag, _result(result)


def _result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        reason = " ".join(str(error).split())[:300]
        raise SetupError(f"a worker was lost ({reason}); {RESUME}") from None
