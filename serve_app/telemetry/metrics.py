"""What each replica counts, and the sum over all of them in Prometheus's format. No label ever names a scope."""

import math
import time
import uuid
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from types import SimpleNamespace
from typing import NamedTuple, Protocol

from prometheus_client import Metric, generate_latest

PREFIX = "scopefuse_"
SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, math.inf)
REPORT_SECONDS = 2
GONE_AFTER_SECONDS = 5 * REPORT_SECONDS
FORGOTTEN_AFTER_SECONDS = 3600

METRICS = {
    "requests": ("counter", "Answered requests, by operation and status."),
    "request_seconds": ("histogram", "The time to answer a request, by operation."),
    "degraded_searches": ("counter", "Searches that went without something, by what."),
    "open_requests": ("gauge", "Requests that are being answered."),
    "keeper_up": ("gauge", "1 while the keeper, which adds up the replicas' figures, answers."),
    "replicas": ("gauge", "Replicas that have reported lately, by deployment."),
    "cache_bytes": ("gauge", "Warm scopes, by deployment."),
    "fragments": ("gauge", "Fragments in all tables that upkeep looks after."),
    "failing_tables": ("gauge", "Tables that are damaged or cannot be reached."),
    "store_unwritable": ("gauge", "1 while the store refuses writes, as on a full disk."),
    "erasure_backlog_seconds": ("gauge", "The age of the oldest erasure whose bytes are not gone."),
}
HIGHEST_OF_ALL = {"store_unwritable", "erasure_backlog_seconds"}  # the other gauges are sums

Series = tuple[str, str, tuple[tuple[str, str], ...]]
"""A metric's name, its sample's suffix, and labels."""


class Report(NamedTuple):
    replica: str
    totals: dict[Series, float]
    """Since the replica started."""
    gauges: dict[Series, float]


class ClusterMetrics(NamedTuple):
    """The keeper's answer to a report, from which its successor can go on counting."""

    keeper: str
    keeper_seconds: float
    """Since it began to add up."""
    reported: dict[Series, float]
    """The replica's own part of `totals`."""
    totals: dict[Series, float]
    gauges: dict[Series, float]


def gauge(name: str, **labels: str) -> Series:
    return name, "", tuple(labels.items())


def replica_gauges(deployment: str, cache_bytes: int) -> dict[Series, float]:
    return {
        gauge("replicas", deployment=deployment): 1,
        gauge("cache_bytes", deployment=deployment): cache_bytes,
    }


class RequestCounts:
    """One replica's request counters and histograms, in the form that is quickest to add to."""

    def __init__(self) -> None:
        self._requests: Counter[tuple[str, int, int]] = Counter()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self.degraded: Counter[str] = Counter()

    def add(self, operation: str, status: int, seconds: float) -> None:
        self._requests[operation, status, bisect_left(SECONDS, seconds)] += 1
        self._seconds[operation] += seconds

    def totals(self) -> dict[Series, float]:
        totals: defaultdict[Series, float] = defaultdict(float)
        for (operation, status, bucket), count in self._requests.items():
            label = "operation", operation
            totals["requests", "_total", (label, ("status", str(status)))] += count
            for index, bound in enumerate(SECONDS):
                upper = "+Inf" if bound == math.inf else str(float(bound))
                totals["request_seconds", "_bucket", (label, ("le", upper))] += count * (index >= bucket)
            totals["request_seconds", "_count", (label,)] += count
            totals["request_seconds", "_sum", (label,)] = self._seconds[operation]
        for reason, count in self.degraded.items():
            totals["degraded_searches", "_total", (("reason", reason),)] = count
        return dict(totals)


class Monitor(Protocol):
    async def report(self, report: Report) -> None: ...

    async def exposition(self) -> bytes: ...


class MetricsAggregator:
    """Adds up the replicas' reports. Counters must never fall, so they include dead replicas and other keepers."""

    def __init__(self) -> None:
        self._reports: dict[str, tuple[float, Report]] = {}
        self._begin()

    def _begin(self) -> None:
        self._reports = {replica: entry for replica, entry in self._reports.items() if not entry[1].totals}
        self._retired_totals: Counter[Series] = Counter()
        self._id, self._started = uuid.uuid4().hex, math.inf
        self._inherited: dict[Series, float] = {}
        self._counted_twice: Counter[Series] = Counter()
        self._totals: dict[Series, float] = {}
        self._callers: set[str] = set()

    async def report(self, report: Report) -> None:
        now = time.monotonic()
        if report.replica not in self._reports:
            for replica, (reported_at, _) in list(self._reports.items()):
                if reported_at < now - FORGOTTEN_AFTER_SECONDS:
                    self._retired_totals.update(self._reports.pop(replica)[1].totals)
                    self._callers.discard(replica)
        self._reports[report.replica] = now, report

    async def exchange(self, report: Report, previous: ClusterMetrics | None) -> ClusterMetrics:
        """Takes a report and returns the sums. A new keeper goes on from the replica's `previous` sums."""
        now = time.monotonic()
        if previous and previous.keeper != self._id:
            # Another keeper has had the task since this one did, so what this one holds is in `previous` too.
            if report.replica in self._callers or now > self._started + GONE_AFTER_SECONDS:
                self._begin()
            self._inherited = highest(self._inherited, previous.totals)
            self._counted_twice.update(previous.reported)
        self._started = min(self._started, now)
        self._callers.add(report.replica)
        await self.report(report)
        return ClusterMetrics(self._id, now - self._started, report.totals, *self._sums())

    async def exposition(self) -> bytes:
        totals, gauges = self._sums()
        return exposition(totals | gauges)

    def _sums(self) -> tuple[dict[Series, float], dict[Series, float]]:
        totals, gauges = self._retired_totals.copy(), defaultdict[Series, float](float)
        totals.update(self._inherited)
        totals.subtract(self._counted_twice)
        for at, report in self._reports.values():
            totals.update(report.totals)
            if at > time.monotonic() - GONE_AFTER_SECONDS:
                for series, value in report.gauges.items():
                    gauges[series] = (max if series[0] in HIGHEST_OF_ALL else sum)((gauges[series], value))
        self._totals = highest(self._totals, totals)  # a rounding error would look like a restart
        return self._totals, dict(gauges)


def highest(some: Mapping[Series, float], others: Mapping[Series, float]) -> dict[Series, float]:
    return {**some, **{series: max(value, some.get(series, 0)) for series, value in others.items()}}


def exposition(samples: Mapping[Series, float]) -> bytes:
    """The samples in Prometheus's text format."""
    metrics = {name: Metric(PREFIX + name, purpose, kind) for name, (kind, purpose) in METRICS.items()}
    for (name, suffix, labels), value in samples.items():
        metrics[name].add_sample(PREFIX + name + suffix, dict(labels), value)
    return generate_latest(SimpleNamespace(collect=metrics.values))
