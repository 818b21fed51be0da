"""What the HTTP layer remembers: about the server, and about one request."""

import asyncio
import uuid
from dataclasses import dataclass

from starlette.types import ASGIApp, Scope

from cluster.engine import Engine
from serve_app.http.access import NOBODY, Caller
from serve_app.http.admission import Admission
from serve_app.http.downloads import Downloads
from serve_app.http.uploads import Uploads
from serve_app.telemetry.metrics import (
    MetricsAggregator,
    Monitor,
    Report,
    RequestCounts,
    gauge,
    replica_gauges,
)

CONTEXT_KEY = "scopefuse"


class ServerState:
    """What all requests to one fusion replica share."""

    def __init__(self, engine: Engine, monitor: Monitor | None = None) -> None:
        self.engine = engine
        self.admission = Admission(engine.settings.limits)
        self.uploads = Uploads(engine.settings.limits)
        self.downloads = Downloads(engine.settings.limits)
        self.counts = RequestCounts()
        self.monitor = monitor or MetricsAggregator()
        self.readiness_check: asyncio.Task[dict[str, str]] | None = None
        self._id = uuid.uuid4().hex

    def report(self) -> Report:
        gauges = replica_gauges("fusion", self.engine.catalogs.cache.nbytes)
        return Report(self._id, self.counts.totals(), gauges | {gauge("open_requests"): self.admission.open})


@dataclass(slots=True)
class RequestContext:
    """`RequestMiddleware` makes one for each request, and sets the caller. `dispatch` sets the rest."""

    server: ServerState
    application: ASGIApp
    """The whole of it, for a route that calls others."""
    headers: dict[bytes, bytes]
    caller: Caller = NOBODY
    operation: str = "none"
    """The route's name in the metrics."""
    tenant: str | None = None
    """Who is charged for the request's processor time, once the caller is authorised."""
    writes: bool = False

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")


def context_of(asgi_scope: Scope) -> RequestContext:
    context: RequestContext = asgi_scope[CONTEXT_KEY]
    return context
