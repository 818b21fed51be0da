"""A pool of Ray actors that grows while tasks wait. Import it inside `ray_cluster`."""

import dataclasses
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from cluster.ray_runtime.internals import actor_state, pop_value
from cluster.ray_runtime.liveness import require_cluster
from jobs.runtime.actors import Actor, PredecessorFailed, note_key
from jobs.runtime.demand import Demand
from jobs.runtime.worker import RESUME, Worker
from schemas.errors import SetupError

Task = Callable[[Worker], Any]

RESULTS_PER_ACTOR = 4  # what may wait for an earlier task
RETRIES = 3  # of a task, or of a start, whose actor died
STRAGGLER_SECONDS = 60
POLL_SECONDS = 1
CPU_WAIT_SECONDS = 10  # for a first worker, when no CPU is free


@dataclasses.dataclass
class _Call:
    tag: Any
    task: Task
    outputs: list[Any] = dataclasses.field(default_factory=list)
    """References to its result and its blocks. Empty while it waits for an actor."""
    is_done: bool = False
    result: Any = None
    error: BaseException | None = None
    losses: int = 0


class ActorPool:
    """Each actor runs one task at a time. A task may run twice, if its actor dies."""

    def __init__(self, driver: Worker, demand: Demand, prepare: Task, remark: Callable[[str], None]) -> None:
        self._driver, self._demand, self._prepare, self._remark = driver, demand, prepare, remark
        self._starting: dict[Any, Any] = {}
        """Actors, by the reference to their preparation."""
        self._idle: list[Any] = []
        self._running: dict[Any, tuple[Any, _Call]] = {}
        self._failed_starts = 0
        self._works_in_driver = False
        self._next_poll = 0.0
        self.most_actors = 0
        self.cpu_seconds = 0.0
        """Of the tasks that actors have finished."""

    def __len__(self) -> int:
        return len(self._idle) + len(self._running)

    @property
    def gpus(self) -> int:
        return self.most_actors * self._demand.uses_gpus

    def start(self) -> None:
        """Waits for the actors that there is room for. Without any, tasks run in this process until one comes."""
        room = self._demand.room()
        self._resize(max(1, min(room, self._demand.limit())))
        # An actor holds its CPU while it starts, which takes long on a busy machine.
        deadline = time.monotonic() + (STRAGGLER_SECONDS if room else CPU_WAIT_SECONDS)
        while self._starting and (
            time.monotonic() < deadline or "ALIVE" in map(actor_state, self._starting.values())
        ):
            self._await_any(POLL_SECONDS)
            self._poll()
        if not len(self):
            self._works_in_driver = True
            self._remark("note: the cluster has no free CPU; working in this process until it has")

    def close(self) -> None:
        """At once, since a job that has stopped must not go on writing."""
        for actor in (actor for actor, _ in self._running.values()):
            ray.kill(actor)

    def dismiss(self) -> None:
        """Between two maps. The next starts new actors, which prepare nothing."""
        for actor in (*self._idle, *self._starting.values()):
            ray.kill(actor)
        self._idle, self._starting, self._prepare = [], {}, lambda _: None

    def map(
        self, tasks: Iterator[tuple[Any, Task]], left: Callable[[], int], blocks: int, is_chain: bool
    ) -> Iterator[tuple[Any, Any]]:
        """As `Job.map`. With `blocks`, a result comes with the references to that many."""
        calls: deque[_Call] = deque()
        while True:
            self._dispatch(calls, blocks, is_chain)
            if calls and calls[0].is_done:
                if (call := calls.popleft()).error:
                    raise call.error
                yield call.tag, (call.result, call.outputs[1:]) if blocks else call.result
                continue
            # One task is kept ready, so that an actor never waits for a file to be read.
            has_room = len(calls) < RESULTS_PER_ACTOR * (len(self) or 1) and (not calls or calls[-1].outputs)
            if has_room and (following := next(tasks, None)):
                calls.append(_Call(*following))
            elif not calls:
                return self._demand.ask_for_nodes(0)
            elif len(self):
                self._await_any(POLL_SECONDS)
            elif self._works_in_driver:
                self._run_in_driver(next(call for call in calls if not call.is_done), blocks)
                self._await_any(0)
            else:
                self.start()
            if self._poll():
                waiting, limit = max(left(), len(self)), self._demand.limit()
                self._resize(max(1, min(waiting, limit)))
                self._demand.ask_for_nodes(waiting - limit)

    def _poll(self) -> bool:
        """Ray would wait for ever for a cluster that has died. False if it is not yet time to look."""
        if time.monotonic() < self._next_poll:
            return False
        self._next_poll = time.monotonic() + POLL_SECONDS
        require_cluster()
        if note := pop_value(note_key()):
            self._remark(note)
        return True

    def _resize(self, count: int) -> None:
        """Actors that are ready stay. One that is pending makes the autoscaler add a node."""
        while self._starting and len(self) + len(self._starting) > count:
            ray.kill(self._starting.popitem()[1])
        for _ in range(count - len(self) - len(self._starting)):
            remote: Any = ray.remote(Actor)
            remote = remote.options(**self._demand.resources, scheduling_strategy="SPREAD")
            actor = remote.remote(self._driver.settings)
            self._starting[actor.run.remote(self._prepare, 0, [])] = actor

    def _dispatch(self, calls: deque[_Call], blocks: int, is_chain: bool) -> None:
        predecessors: list[Any] = []
        for call in calls if self._idle else ():
            if not call.outputs:
                if not self._idle:
                    return
                actor = self._idle.pop()
                outputs = actor.run.options(num_returns=1 + blocks).remote(call.task, blocks, predecessors)
                call.outputs = outputs if blocks else [outputs]
                self._running[call.outputs[0]] = actor, call
            predecessors = call.outputs[:1] if is_chain else []

    def _run_in_driver(self, call: _Call, blocks: int) -> None:
        result = call.task(self._driver)
        call.result, made = result if blocks else (result, [])
        call.outputs, call.is_done = list(map(ray.put, [None, *made])), True

    def _await_any(self, seconds: float) -> None:
        for ended in ray.wait([*self._running, *self._starting], timeout=seconds)[0]:
            if ended in self._running:
                self._note_end(*self._running.pop(ended))
            else:
                self._note_start(self._starting.pop(ended), ended)

    def _note_start(self, actor: Any, preparation: Any) -> None:
        try:
            ray.get(preparation)
        except RayTaskError as error:
            raise error.cause from None
        except RayError as error:
            self._failed_starts += 1
            if self._failed_starts > RETRIES * (1 + len(self._starting)):
                raise _lost(error) from None
            self._resize(len(self) + len(self._starting) + 1)
        else:
            self._idle.append(actor)
            self._failed_starts, self._works_in_driver = 0, False
            self.most_actors = max(self.most_actors, len(self))

    def _note_end(self, actor: Any, call: _Call) -> None:
        try:
            call.result, seconds = ray.get(call.outputs[0])
        except RayTaskError as error:
            self._idle.append(actor)
            if isinstance(error.cause, PredecessorFailed):
                call.outputs = []
            else:
                call.error, call.is_done = error.cause, True
        except RayError as error:
            call.losses += 1
            if call.losses > RETRIES:
                raise _lost(error) from None
            call.outputs = []
            self._idle = [idle for idle in self._idle if actor_state(idle) != "DEAD"]  # of the same node
            self._remark("note: a worker was lost; its task runs again")
            self._resize(len(self) + len(self._starting) + 1)
        else:
            self._idle.append(actor)
            call.is_done = True
            self.cpu_seconds += seconds


def _lost(error: RayError) -> SetupError:
    reason = " ".join(str(error).split())[:300]
    return SetupError(f"workers keep being lost ({reason}); {RESUME}")
