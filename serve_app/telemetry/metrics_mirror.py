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
    """Omits counters that another replica may have shown higher, since Prometheus takes a fall for a restart."""

    def __init__(
        self, exchange: Callable[[Report, ClusterMetrics | None], Awaitable[ClusterMetrics]], is_alone: bool
    ) -> None:
        """`is_alone`: there is never a second fusion replica."""
        self._exchange = exchange
        self._is_alone = is_alone
        self._lock = asyncio.Lock()
        self._local = Report("", {}, {})
        self._sums: ClusterMetrics | None = None
        self._answered_at = 0.0
        self._is_keeper_up = False
        self._shown: dict[Series, float] = {}

    async def report(self, report: Report) -> None:
        self._local = report
        try:
            async with asyncio.timeout(ANSWER_SECONDS), self._lock:
                self._sums = await self._exchange(self._local, self._sums)
            self._is_keeper_up, self._answered_at = True, time.monotonic()
        except (ScopefuseError, TimeoutError):
            self._is_keeper_up = False

    async def exposition(self) -> bytes:
        gauges = self._local.gauges
        if self._sums and time.monotonic() < self._answered_at + GONE_AFTER_SECONDS:
            gauges = self._sums.gauges
        return exposition(self._totals() | gauges | {gauge("keeper_up"): self._is_keeper_up})

    def _totals(self) -> dict[Series, float]:
        if not (sums := self._sums):
            return {}
        if not self._is_alone:
            return sums.totals if self._is_keeper_up and sums.keeper_seconds >= SETTLE_SECONDS else {}
        up_to_date = {
            series: sums.totals.get(series, 0) + (value - sums.reported.get(series, 0))
            for series, value in self._local.totals.items()
        }
        self._shown = highest(self._shown, sums.totals | up_to_date)
        return self._shown
