"""A fusion replica's copy of the keeper's sums, so that `/metrics` answers without the keeper."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from schemas.errors import ScopefuseError
from serve_app.telemetry.metrics import (
    GONE_AFTER_SECONDS,
    REPORT_SECONDS,
    ClusterMetrics,
    Report,
    Series,
    exposition,
    gauge,
    highest,
)

ANSWER_SECONDS = 2
SETTLE_SECONDS = 2 * (REPORT_SECONDS + ANSWER_SECONDS)  # by then, every replica has reported to a new keeper


class MetricsMirror:
    """Counters that might be lower than another replica showed them are left out: a gap is no restart."""

    def __init__(
        self, exchange: Callable[[Report, ClusterMetrics | None], Awaitable[ClusterMetrics]], is_alone: bool
    ) -> None:
        """`is_alone`: there is never a second fusion replica."""
        self._exchange = exchange
        self._is_alone = is_alone
        self._turn = asyncio.Lock()
        self._own = Report("", {}, {})
        self._receipt: ClusterMetrics | None = None
        self._answered_at = 0.0
        self._is_keeper_up = False
        self._shown: dict[Series, float] = {}

    async def report(self, report: Report) -> None:
        self._own = report
        try:
            async with asyncio.timeout(ANSWER_SECONDS), self._turn:
                self._receipt = await self._exchange(self._own, self._receipt)
            self._is_keeper_up, self._answered_at = True, time.monotonic()
        except (ScopefuseError, TimeoutError):
            self._is_keeper_up = False

    async def exposition(self) -> bytes:
        gauges = self._own.gauges
        if self._receipt and time.monotonic() < self._answered_at + GONE_AFTER_SECONDS:
            gauges = self._receipt.gauges
        return exposition(self._totals() | gauges | {gauge("keeper_up"): self._is_keeper_up})

    def _totals(self) -> dict[Series, float]:
        if not (receipt := self._receipt):
            return {}
        if not self._is_alone:
            return receipt.totals if self._is_keeper_up and receipt.keeper_seconds >= SETTLE_SECONDS else {}
        with_the_newest = {
            series: receipt.totals.get(series, 0) + (value - receipt.reported.get(series, 0))
            for series, value in self._own.totals.items()
        }
        self._shown = highest(self._shown, receipt.totals | with_the_newest)
        return self._shown
