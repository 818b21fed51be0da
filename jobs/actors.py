"""A pool of Ray actors, each with a toolbox. Import it inside `ray_cluster`."""

import gc
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from jobs.toolbox import Toolbox
from schemas.errors import SetupError
from schemas.settings import Settings

Tag = TypeVar("Tag")
Task = Callable[[Toolbox], Any]

DEFAULT_CPU_SHARE = 0.75
LOWEST_PRIORITY = 19
TASKS_PER_ACTOR = 2  # so that the next one is there when it finishes
RESULTS_PER_ACTOR = 3  # what may wait for an earlier task, and what a kill can lose
RESTARTS = 3
ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000  # at Python's 700, it keeps walking over a task's rows
STRAGGLER_SECONDS = 60


class Worker:
    def __init__(self, settings: Settings) -> None:
        os.nice(LOWEST_PRIORITY)  # replicas on the same machine come first
        gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
        self._tools = Toolbox(settings, threads=1)

    def run(self, task: Task) -> Any:
        return task(self._tools)


class ActorPool:
    """A task may run twice, if its actor dies."""

    def __init__(self, settings: Settings, prepare: Task, wants_gpus: bool) -> None:
        free = ray.available_resources()
        count = settings.jobs.cpus or math.ceil(DEFAULT_CPU_SHARE * ray.cluster_resources().get("CPU", 0))
        gpus = int(free.get("GPU", 0)) if wants_gpus else 0
        count = max(1, min(count, int(free.get("CPU", 0)), gpus or count))
        remote: Any = ray.remote(Worker).options(
            num_cpus=1,
            num_gpus=min(gpus, 1),
            max_restarts=RESTARTS,
            max_task_retries=RESTARTS,
            scheduling_strategy="SPREAD",
        )
        starting = {(actor := remote.remote(settings)).run.remote(prepare): actor for _ in range(count)}
        ray.wait(list(starting))
        # Another job may have taken some of the CPUs meanwhile.
        ready, _ = ray.wait(list(starting), num_returns=count, timeout=STRAGGLER_SECONDS)
        for preparation in ready:
            _result(preparation)
        self._actors = [starting[preparation] for preparation in ready]
        self._running: dict[Any, int] = {}
        self.gpus = min(gpus, len(ready))

    def __len__(self) -> int:
        return len(self._actors)

    def map(self, tasks: Iterable[tuple[Tag, Task]]) -> Iterator[tuple[Tag, Any]]:
        waiting: deque[tuple[Tag, Any]] = deque()
        for tag, task in tasks:
            waiting.append((tag, self._submit(task)))
            while len(self._running) >= TASKS_PER_ACTOR * len(self):
                self._await_any()
            while waiting and (
                waiting[0][1] not in self._running or len(waiting) >= RESULTS_PER_ACTOR * len(self)
            ):
                yield self._collect(*waiting.popleft())
        while waiting:
            yield self._collect(*waiting.popleft())

    def _submit(self, task: Task) -> Any:
        loads = list(self._running.values())
        place = min(range(len(self)), key=loads.count)
        self._running[result := self._actors[place].run.remote(task)] = place
        return result

    def _await_any(self) -> None:
        (done,), _ = ray.wait(list(self._running))
        del self._running[done]

    def _collect(self, tag: Tag, result: Any) -> tuple[Tag, Any]:
        self._running.pop(result, None)
        return tag, _result(result)


def _result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        reason = " ".join(str(error).split())[:300]
        raise SetupError(f"a worker was lost ({reason}); run the command again to go on") from None
