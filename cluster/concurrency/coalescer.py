"""Request coalescing: items that arrive during a call go together in the next one."""

import asyncio
import contextvars
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_GROUP = 64


class Coalescer(Generic[Item, Result]):
    """Batches without a timer: an item is sent at once if fewer than `lanes` calls are in flight.

    `call` returns a result or an exception for each item of a group.
    With `drops_abandoned`, it is not given an item whose future was cancelled.
    A call holds one of `shared_slots`, and items still join its group while it waits for that.
    """

    def __init__(
        self,
        call: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        lanes: int,
        drops_abandoned: bool = False,
        shared_slots: asyncio.Semaphore | None = None,
    ) -> None:
        self._shared_slots = shared_slots or nullcontext()
        self._call = call
        self._drops_abandoned = drops_abandoned
        self._lanes = self._free_lanes = lanes
        self._items_in_flight = 0
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        self._start_call()
        return future

    def _start_call(self) -> None:
        if self._free_lanes and self._waiting:
            self._free_lanes -= 1
            # In the first caller's context, Serve would cancel the whole group when that client left.
            task = asyncio.create_task(self._drain(), context=contextvars.Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _drain(self) -> None:
        try:
            while self._waiting:
                async with self._shared_slots:
                    await self._call_next_group()
        finally:
            self._free_lanes += 1

    async def _call_next_group(self) -> None:
        waiting = len(self._waiting)
        # An even share, or the caller would sit idle while the callee works on nearly everything.
        size = min(MAX_GROUP, waiting, math.ceil((waiting + self._items_in_flight) / self._lanes))
        group = [self._waiting.popleft() for _ in range(size)]
        self._start_call()
        self._items_in_flight += size
        try:
            await self._call_with(group)
        finally:
            self._items_in_flight -= size

    async def _call_with(self, group: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        if not (group := [pair for pair in group if not (self._drops_abandoned and pair[1].cancelled())]):
            return
        outcomes: Sequence[Result | Exception]
        try:
            outcomes = await self._call([item for item, _ in group])
        except Exception as error:
            outcomes = [error] * len(group)
        except asyncio.CancelledError:
            for _, future in group:
                future.cancel()
            raise
        for (_, future), outcome in zip(group, outcomes, strict=True):
            if future.done():  # cancelled
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)
