"""Thread pools in which scopes take turns, and the ones that a whole process shares."""

import asyncio
import contextvars
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from cluster.concurrency.fair_semaphore import FairSemaphore

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

SWITCH_SECONDS = 0.00003


class _QuickSwitching:
    """An event loop gives up the GIL at each system call, and a busy thread would keep it for 5 ms each time.

    This shortens the switch interval, but only while these threads work, since it costs throughput.
    """

    def __init__(self) -> None:
        self._usual_seconds = sys.getswitchinterval()
        self._working = 0
        self._lock = threading.Lock()

    def run(self, work: Callable[[], Result]) -> Result:
        self._count(1)
        try:
            return work()
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._working += change
            sys.setswitchinterval(SWITCH_SECONDS if self._working else self._usual_seconds)


_SWITCHING = _QuickSwitching()


class FairThreads:
    def __init__(self, name: str, threads: int, threads_per_scope: int) -> None:
        self._slots = FairSemaphore(threads, lambda: threads_per_scope)
        self._threads = ThreadPoolExecutor(threads, name)

    async def run(
        self, scope_id: str, work: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Work that has begun counts against its scope until it ends, even if its caller is cancelled."""
        await self._slots.acquire(scope_id)
        future = self._threads.submit(
            contextvars.copy_context().run, _SWITCHING.run, lambda: work(*arguments)
        )
        future.add_done_callback(lambda _: self._slots.release(scope_id))
        return await asyncio.wrap_future(future)

    async def run_if(
        self, is_heavy: bool, scope_id: str, work: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Runs light work on the event loop, which is quicker than handing it to a thread."""
        return await self.run(scope_id, work, *arguments) if is_heavy else work(*arguments)


COMPUTING = FairThreads("compute", 32, 1)
"""For Python work. The GIL divides its time between threads, so one each is an even share."""
SCORING = FairThreads("score", 32, min(4, os.cpu_count() or 1))
"""For searches of large indexes, which are mostly compiled code without the GIL."""
READING = FairThreads("read", 32, 4)
"""For short reads of the store."""
LOADING = FairThreads("load", 4, 2)
"""For cold scopes, so that a warm scope's few new rows never wait behind them."""
