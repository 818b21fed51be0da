"""A semaphore that serves its waiting scopes round-robin."""

import asyncio
import math
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager

CONTENDED_SECONDS = 10.0


class Contention:
    """Whether more than one scope has been active lately. A scope that is alone may use everything."""

    def __init__(self) -> None:
        self._last_scope: str | None = None
        self._contended_until = -math.inf

    def note(self, scope_id: str) -> None:
        if self._last_scope not in (None, scope_id):
            self._contended_until = time.monotonic() + CONTENDED_SECONDS
        self._last_scope = scope_id

    def __bool__(self) -> bool:
        return time.monotonic() < self._contended_until


class FairSemaphore:
    """One scope holds at most `slots_per_scope()` of the slots. Safe to share between threads and event loops."""

    def __init__(self, slots: float, slots_per_scope: Callable[[], int]) -> None:
        self._free = slots
        self._slots_per_scope = slots_per_scope
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[Future[None]]] = {}
        """In the order in which the scopes are next served."""
        self._lock = threading.Lock()

    @asynccontextmanager
    async def turn(self, scope_id: str) -> AsyncIterator[None]:
        await self.acquire(scope_id)
        try:
            yield
        finally:
            self.release(scope_id)

    async def acquire(self, scope_id: str) -> None:
        granted: Future[None] = Future()
        with self._lock:
            self._waiting.setdefault(scope_id, deque()).append(granted)
            self._grant()
        if granted.done():
            return
        try:
            await asyncio.wrap_future(granted)
        except asyncio.CancelledError:
            if not granted.cancel():
                self.release(scope_id)
            raise

    def release(self, scope_id: str) -> None:
        with self._lock:
            self._free += 1
            self._held[scope_id] -= 1
            if not self._held[scope_id]:
                del self._held[scope_id]
            if scope_id in self._waiting:  # it has had its turn, so it goes behind the others
                self._waiting[scope_id] = self._waiting.pop(scope_id)
            self._grant()

    def _grant(self) -> None:
        most = self._slots_per_scope()
        while self._free:
            scope_id = next((id_ for id_ in self._waiting if self._held[id_] < most), None)
            if scope_id is None:
                return
            queue = self._waiting.pop(scope_id)
            if (granted := queue.popleft()).set_running_or_notify_cancel():
                self._free -= 1
                self._held[scope_id] += 1
                granted.set_result(None)
            if queue:
                self._waiting[scope_id] = queue
