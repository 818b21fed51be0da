"""Letting requests that are waiting anyway share one call."""

import asyncio
import contextvars
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_GROUP = 64


class Coalescer(Generic[Item, Result]):
    """Never waits for company: an item leaves at once if fewer than `lanes` calls are under way.

    `call` answers each item of a group with its result or its exception.
    With `drops_abandoned`, it is not given an item whose caller has already left.
    """

    def __init__(
        self,
        call: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        lanes: int,
        drops_abandoned: bool = False,
    ) -> None:
        self._call = call
        self._drops_abandoned = drops_abandoned
        self._lanes = self._free_lanes = lanes
        self._under_way = 0
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        self._open_a_lane()
        return future

    def _open_a_lane(self) -> None:
        if self._free_lanes and self._waiting:
            self._free_lanes -= 1
            # In the first caller's context, Serve would cancel the whole group when that client left.
            task = asyncio.create_task(self._drain(), context=contextvars.Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _drain(self) -> None:
        try:
            while waiting := len(self._waiting):
                # An even share, or the caller would sit idle while the callee works on nearly everything.
                size = min(MAX_GROUP, waiting, math.ceil((waiting + self._under_way) / self._lanes))
                group = [self._waiting.popleft() for _ in range(size)]
                self._open_a_lane()
                self._under_way += size
                try:
                    await self._answer(group)
                finally:
                    self._under_way -= size
        finally:
            self._free_lanes += 1

    async def _answer(self, group: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        if self._drops_abandoned and not (group := [pair for pair in group if not pair[1].cancelled()]):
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
            if future.done():  # its caller has left
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)
