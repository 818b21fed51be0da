"""What a fusion replica keeps about its requests, beside its engine."""

import asyncio
import uuid

from cluster.engine import Engine
from serve_app.http.admission import Admission
from serve_app.http.downloads import Downloads
from serve_app.http.uploads import Uploads
from serve_app.telemetry.metrics import Monitor, Report, RequestCounts, Sums, gauge, replica_gauges


class Front:
    def __init__(self, engine: Engine, monitor: Monitor | None = None) -> None:
        self.engine = engine
        self.admission = Admission(engine.settings.limits)
        self.uploads = Uploads(engine.settings.limits)
        self.downloads = Downloads(engine.settings.limits)
        self.counts = RequestCounts()
        self.monitor = monitor or Sums()
        self.readiness_check: asyncio.Task[dict[str, str]] | None = None
        self._id = uuid.uuid4().hex

    def report(self) -> Report:
        gauges = replica_gauges("fusion", self.engine.catalogs.cache.nbytes)
        return Report(self._id, self.counts.totals(), gauges | {gauge("open_requests"): self.admission.open})
