"""Admission control: which requests a fusion replica runs and when, to stay quick under overload, and fair."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from cluster.concurrency.fair_semaphore import Contention
from schemas.errors import ScopefuseError
from schemas.settings.operations import Limits

Result = TypeVar("Result")
Work = Callable[[], Awaitable[Result]]

# A scope that has the replica to itself may fill whole calls to the channels, and whole commits.
READS_OF_A_LONE_SCOPE = 64
WRITES_PER_READ = 4  # a write mostly waits for the disk
# Beside other scopes, a scope's reads get this much of the event loop's time, and so do its writes.
SHARE_OF_THE_LOOP = 0.4
BURST_SECONDS = 0.1
STEP_SECONDS = 0.001
SECONDS_AROUND_A_REQUEST = 0.0002  # in the HTTP server and in shared calls, where they cannot be measured
# A refusal costs a quarter of what a search does, so the refused are told to come back no faster than this.
RETRIES_A_SECOND = 50
LONGEST_RETRY_SECONDS = 60


class Throttled(ScopefuseError):
    """A 429 or 503 that says when to try again."""

    backlog: float
    """Seconds until the clients that were refused earlier have retried."""


class RetrySchedule:
    """Spreads refused clients' retries over time. Each tenant has one, so that a flood delays no other's."""

    _last_retry = -math.inf

    def refusal(self, code: str, message: str) -> Throttled:
        now = time.monotonic()
        self._last_retry = min(max(now, self._last_retry) + 1 / RETRIES_A_SECOND, now + LONGEST_RETRY_SECONDS)
        refusal = Throttled(code, message)
        refusal.backlog = self._last_retry - now
        return refusal


class _Queue:
    """One tenant's reads, or its writes. A flood waits here, where it costs nothing, and not in shared queues."""

    __slots__ = ("_contention", "_max_running", "_running", "_timer", "_waiting", "throttled_until")

    def __init__(self, contention: Contention, max_if_contended: int, max_if_alone: int) -> None:
        self._contention = contention
        self._max_running = max(max_if_alone, max_if_contended), max_if_contended
        self._running = 0
        self.throttled_until = -math.inf
        """When its share of the event loop will have covered the processor time that it used."""
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def run(self, work: Work[Result]) -> Result:
        self._waiting.append(slot := asyncio.get_running_loop().create_future())
        self._start_waiting()
        try:
            await slot
            return await work()
        finally:
            if slot.cancel() or slot.cancelled():
                self._waiting = deque(other for other in self._waiting if other is not slot)
            else:
                self._running -= 1
                self._start_waiting()

    def charge(self, seconds: float) -> None:
        earliest = time.monotonic() - BURST_SECONDS
        self.throttled_until = max(self.throttled_until, earliest) + seconds / SHARE_OF_THE_LOOP

    def _start_waiting(self) -> None:
        while self._waiting and self._running < self._max_running[bool(self._contention)] and not self._timer:
            delay = self.throttled_until - time.monotonic()
            if delay <= 0 and not (slot := self._waiting.popleft()).cancelled():
                self._running += 1
                slot.set_result(None)
            # Near the end of the burst, requests start one by one, since each is charged only when it ends.
            if delay > -BURST_SECONDS / 2:
                self._timer = asyncio.get_running_loop().call_later(max(delay, STEP_SECONDS), self._wake)

    def _wake(self) -> None:
        self._timer = None
        self._start_waiting()


class _Tenant:
    """One tenant's token bucket, count of open requests and queues."""

    __slots__ = ("open", "reads", "refilled_at", "retries", "tokens", "writes")

    def __init__(self, tokens: float, now: float, contention: Contention, reads: int) -> None:
        self.tokens, self.refilled_at = tokens, now
        self.open = 0
        self.retries = RetrySchedule()
        self.reads = _Queue(contention, reads, READS_OF_A_LONE_SCOPE)
        self.writes = _Queue(contention, WRITES_PER_READ * reads, WRITES_PER_READ * READS_OF_A_LONE_SCOPE)


class Admission:
    """Belongs to one event loop. A tenant's name comes from `Caller.tenant`."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._burst = max(1.0, limits.scope_rate)
        self.open = 0
        self._tenants: dict[str, _Tenant] = {}
        self._swept_at = -math.inf
        self.contention = Contention()
        self._retries = RetrySchedule()

    def require_room(self) -> None:
        if self.open >= self._limits.requests:
            message = "the server has all the requests it can hold; try again"
            raise self._retries.refusal("server_overloaded", message)

    async def run(self, name: str, work: Work[Result], writes: bool) -> Result:
        """Call this only for an authorised caller, or strangers could use up a tenant's limits."""
        self.require_room()
        tenant = self._take_token(name)
        self.contention.note(name)
        self.open += 1
        tenant.open += 1
        try:
            async with asyncio.timeout(self._limits.write_timeout if writes else self._limits.read_timeout):
                return await (tenant.writes if writes else tenant.reads).run(work)
        except TimeoutError:
            outcome = ", and may still land" if writes else "; try again"
            raise ScopefuseError("server_overloaded", f"the request took too long{outcome}") from None
        finally:
            self.open -= 1
            tenant.open -= 1

    def charge(self, name: str, writes: bool, seconds: float) -> None:
        """Counts the event loop's time that a request took, whether it was answered or refused."""
        if tenant := self._tenants.get(name):
            (tenant.writes if writes else tenant.reads).charge(seconds + SECONDS_AROUND_A_REQUEST)

    def _take_token(self, name: str) -> _Tenant:
        now, limits = time.monotonic(), self._limits
        if now > self._swept_at + 1:
            self._forget_idle_tenants(now)
        if (tenant := self._tenants.get(name)) is None:
            tenant = self._tenants[name] = _Tenant(self._burst, now, self.contention, limits.scope_searches)
        tenant.tokens = min(self._burst, tenant.tokens + (now - tenant.refilled_at) * limits.scope_rate)
        tenant.refilled_at = now
        if tenant.tokens < 1:
            message = f"a scope may make {limits.scope_rate:g} requests a second"
            raise tenant.retries.refusal("rate_limited", message)
        # No more than are still free, so that a few floods together leave room for the others.
        if tenant.open >= (most := min(limits.scope_requests, limits.requests - self.open)):
            raise tenant.retries.refusal("rate_limited", f"the scope may have {most} requests open")
        tenant.tokens -= 1
        return tenant

    def _forget_idle_tenants(self, now: float) -> None:
        self._swept_at, full_since = now, now - self._burst / self._limits.scope_rate
        for name, tenant in list(self._tenants.items()):
            throttled_until = max(tenant.reads.throttled_until, tenant.writes.throttled_until)
            if not tenant.open and tenant.refilled_at <= full_since and throttled_until <= now:
                del self._tenants[name]
