"""Which requests a fusion replica takes on, so that it stays quick under overload and fair to its scopes."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from schemas.errors import ScopefuseError
from schemas.operating_settings import Limits

Result = TypeVar("Result")

# A scope that has the replica to itself may fill whole calls to the channels.
SEARCHES_OF_A_LONE_SCOPE = 64
LONE_AFTER_SECONDS = 1.0
# A refusal costs a quarter of what a search does, so the refused are told to come back no faster than this.
RETURNS_A_SECOND = 50
LONGEST_RETRY_SECONDS = 60


class Refusal(ScopefuseError):
    retry_after: int  # seconds


class _Returns:
    """When the refused are to come back. Each scope has its own, so that a flood delays no other's."""

    last = -math.inf

    def refusal(self, code: str, message: str) -> Refusal:
        now = time.monotonic()
        self.last = min(max(now, self.last) + 1 / RETURNS_A_SECOND, now + LONGEST_RETRY_SECONDS)
        refusal = Refusal(code, message)
        refusal.retry_after = math.ceil(self.last - now)
        return refusal


class _Share:
    """What one scope has in hand."""

    __slots__ = ("credit", "credited_at", "open", "returns", "searching", "waiting")

    def __init__(self, credit: float, now: float) -> None:
        self.credit, self.credited_at = credit, now
        self.open = self.searching = 0
        self.returns = _Returns()
        self.waiting: deque[asyncio.Future[None]] = deque()


class Admission:
    """Belongs to one event loop."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._burst = max(1.0, limits.scope_rate)
        self.open = self._open_bytes = 0
        self._shares: dict[str, _Share] = {}
        self._swept_at = -math.inf
        self._last_searched: _Share | None = None
        self._shared_at = -math.inf
        self._returns = _Returns()

    def enter(self, nbytes: int) -> None:
        """Each call that does not raise needs its `leave`."""
        too_large = self._open_bytes and nbytes and self._open_bytes + nbytes > self._limits.request_bytes
        if self.open >= self._limits.requests or too_large:
            raise self._returns.refusal(
                "server_overloaded", "the server has all the requests it can hold; try again"
            )
        self.open += 1
        self._open_bytes += nbytes

    def leave(self, nbytes: int) -> None:
        self.open -= 1
        self._open_bytes -= nbytes

    async def serve(self, scope_id: str, work: Callable[[], Awaitable[Result]], writes: bool) -> Result:
        """Only for a caller that may use the scope, or strangers could spend its share."""
        share = self._charge(scope_id)
        share.open += 1
        try:
            async with asyncio.timeout(self._limits.write_timeout if writes else self._limits.read_timeout):
                return await (work() if writes else self._in_turn(share, work))
        except TimeoutError:
            outcome = ", and may still land" if writes else "; try again"
            raise ScopefuseError("server_overloaded", f"the request took too long{outcome}") from None
        finally:
            share.open -= 1

    def _charge(self, scope_id: str) -> _Share:
        now, limits = time.monotonic(), self._limits
        if now > self._swept_at + 1:
            refilled = now - self._burst / limits.scope_rate
            self._shares = {
                id_: own for id_, own in self._shares.items() if own.open or own.credited_at > refilled
            }
            self._swept_at = now
        if (share := self._shares.get(scope_id)) is None:
            share = self._shares[scope_id] = _Share(self._burst, now)
        share.credit = min(self._burst, share.credit + (now - share.credited_at) * limits.scope_rate)
        share.credited_at = now
        if share.credit < 1:
            raise share.returns.refusal(
                "rate_limited", f"a scope may make {limits.scope_rate:g} requests a second"
            )
        if share.open >= limits.scope_requests:
            raise share.returns.refusal(
                "rate_limited", f"a scope may have {limits.scope_requests} requests open"
            )
        share.credit -= 1
        return share

    async def _in_turn(self, share: _Share, work: Callable[[], Awaitable[Result]]) -> Result:
        """A flood waits here, where it costs nothing, and not in the queues that all scopes share."""
        if share is not self._last_searched:
            self._last_searched, self._shared_at = share, time.monotonic()
        share.waiting.append(turn := asyncio.get_running_loop().create_future())
        self._let_in(share)
        try:
            await turn
            return await work()
        finally:
            if turn.cancel() or turn.cancelled():
                share.waiting = deque(other for other in share.waiting if other is not turn)
            else:
                share.searching -= 1
                self._let_in(share)

    def _let_in(self, share: _Share) -> None:
        most = self._limits.scope_searches
        if time.monotonic() > self._shared_at + LONE_AFTER_SECONDS:
            most = max(most, SEARCHES_OF_A_LONE_SCOPE)
        while share.waiting and share.searching < most:
            if not (turn := share.waiting.popleft()).cancelled():
                share.searching += 1
                turn.set_result(None)
