"""Which requests a fusion replica takes on and when, so that it stays quick under overload and fair to its scopes."""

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
RETURNS_A_SECOND = 50
LONGEST_RETRY_SECONDS = 60


class Refusal(ScopefuseError):
    backlog: float
    """Seconds until those who were refused before it have come back."""

    @property
    def retry_after(self) -> int:
        return math.ceil(self.backlog)


class Returns:
    """When the refused are to come back. Each scope has its own, so that a flood delays no other's."""

    last = -math.inf

    def refusal(self, code: str, message: str) -> Refusal:
        now = time.monotonic()
        self.last = min(max(now, self.last) + 1 / RETURNS_A_SECOND, now + LONGEST_RETRY_SECONDS)
        refusal = Refusal(code, message)
        refusal.backlog = self.last - now
        return refusal


class _Queue:
    """One scope's reads, or its writes. A flood waits here, where it costs nothing, and not in shared queues."""

    __slots__ = ("_contention", "_most", "_running", "_timer", "_waiting", "paid_at")

    def __init__(self, contention: Contention, most_if_contended: int, most_if_alone: int) -> None:
        self._contention = contention
        self._most = max(most_if_alone, most_if_contended), most_if_contended
        self._running = 0
        self.paid_at = -math.inf
        """When its share of the loop has covered what it used."""
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def in_turn(self, work: Work[Result]) -> Result:
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self._let_in()
        try:
            await turn
            return await work()
        finally:
            if turn.cancel() or turn.cancelled():
                self._waiting = deque(other for other in self._waiting if other is not turn)
            else:
                self._running -= 1
                self._let_in()

    def charge(self, seconds: float) -> None:
        self.paid_at = max(self.paid_at, time.monotonic() - BURST_SECONDS) + seconds / SHARE_OF_THE_LOOP

    def _let_in(self) -> None:
        while self._waiting and self._running < self._most[bool(self._contention)] and not self._timer:
            debt = self.paid_at - time.monotonic()
            if debt <= 0 and not (turn := self._waiting.popleft()).cancelled():
                self._running += 1
                turn.set_result(None)
            # Near the end of its credit they start one by one, since each is charged only when it ends.
            if debt > -BURST_SECONDS / 2:
                self._timer = asyncio.get_running_loop().call_later(max(debt, STEP_SECONDS), self._wake)

    def _wake(self) -> None:
        self._timer = None
        self._let_in()


class _Share:
    """What one scope has in hand."""

    __slots__ = ("credit", "credited_at", "open", "reads", "returns", "writes")

    def __init__(self, credit: float, now: float, contention: Contention, reads: int) -> None:
        self.credit, self.credited_at = credit, now
        self.open = 0
        self.returns = Returns()
        self.reads = _Queue(contention, reads, READS_OF_A_LONE_SCOPE)
        self.writes = _Queue(contention, WRITES_PER_READ * reads, WRITES_PER_READ * READS_OF_A_LONE_SCOPE)


class Admission:
    """Belongs to one event loop."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._burst = max(1.0, limits.scope_rate)
        self.open = 0
        self._shares: dict[str, _Share] = {}
        self._swept_at = -math.inf
        self.contention = Contention()
        self._returns = Returns()

    def require_room(self) -> None:
        if self.open >= self._limits.requests:
            raise self._returns.refusal(
                "server_overloaded", "the server has all the requests it can hold; try again"
            )

    async def serve(self, scope_id: str, work: Work[Result], writes: bool) -> Result:
        """Only for a caller that may use the scope, or strangers could spend its share."""
        self.require_room()
        share = self._share_for_one_more(scope_id)
        self.contention.note(scope_id)
        self.open += 1
        share.open += 1
        try:
            async with asyncio.timeout(self._limits.write_timeout if writes else self._limits.read_timeout):
                return await (share.writes if writes else share.reads).in_turn(work)
        except TimeoutError:
            outcome = ", and may still land" if writes else "; try again"
            raise ScopefuseError("server_overloaded", f"the request took too long{outcome}") from None
        finally:
            self.open -= 1
            share.open -= 1

    def charge(self, scope_id: str, writes: bool, seconds: float) -> None:
        """For the event loop's time that a request took, whether it was answered or refused."""
        if share := self._shares.get(scope_id):
            (share.writes if writes else share.reads).charge(seconds + SECONDS_AROUND_A_REQUEST)

    def _share_for_one_more(self, scope_id: str) -> _Share:
        now, limits = time.monotonic(), self._limits
        if now > self._swept_at + 1:
            refilled = now - self._burst / limits.scope_rate
            self._shares = {
                id_: own
                for id_, own in self._shares.items()
                if own.open or own.credited_at > refilled or max(own.reads.paid_at, own.writes.paid_at) > now
            }
            self._swept_at = now
        if (share := self._shares.get(scope_id)) is None:
            share = self._shares[scope_id] = _Share(self._burst, now, self.contention, limits.scope_searches)
        share.credit = min(self._burst, share.credit + (now - share.credited_at) * limits.scope_rate)
        share.credited_at = now
        if share.credit < 1:
            raise share.returns.refusal(
                "rate_limited", f"a scope may make {limits.scope_rate:g} requests a second"
            )
        # No more than are still free, so that a few floods together leave room for the others.
        if share.open >= (most := min(limits.scope_requests, limits.requests - self.open)):
            raise share.returns.refusal("rate_limited", f"the scope may have {most} requests open")
        share.credit -= 1
        return share
