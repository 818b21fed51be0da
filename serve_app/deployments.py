"""The Ray Serve deployments: thin shells around the engine's plain classes."""

import asyncio
import contextvars
import gc
import uuid
from collections.abc import Callable
from contextlib import suppress

from ray.serve.context import _get_global_client
from starlette.types import ASGIApp

from cluster.analyzers import load_default_dictionary
from cluster.channels import EmbeddingChannels, LexicalChannels
from cluster.embedders import load_embedders
from cluster.engine import Engine
from cluster.rerankers import load_reranker
from cluster.store import Store
from cluster.upkeep import Upkeep
from schemas.errors import ScopefuseError
from schemas.settings import Settings
from serve_app.api import create_api
from serve_app.exposure import require_safe_exposure
from serve_app.front import Front
from serve_app.logs import log_as_json
from serve_app.metrics import REPORT_SECONDS, Monitor, Report, Series, Sums, gauge, replica_gauges
from serve_app.remotes import DeployedChannels, DeployedMonitor, DeployedReranker, Handle

# At Python's 700, the collector keeps walking over requests that are only waiting for a channel.
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def _start(deployment: str, settings: Settings) -> Store:
    """Under `serve deploy`, any replica may be the first to look for the store."""
    log_as_json(deployment, settings.log_file)
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    return Store(settings.data, create_with_shards=settings.shards)


def _keep_reporting(monitor: Monitor, report: Callable[[], Report]) -> asyncio.Task[None]:
    async def loop() -> None:
        while True:
            with suppress(ScopefuseError):  # the next report holds all that this one did
                await monitor.report(report())
            await asyncio.sleep(REPORT_SECONDS)

    return asyncio.create_task(loop(), context=contextvars.Context())


def _keep_reporting_cache(name: str, settings: Settings, keeper: Handle, nbytes: Callable[[], int]) -> object:
    replica, monitor = uuid.uuid4().hex, DeployedMonitor(keeper, settings.limits)
    return _keep_reporting(monitor, lambda: Report(replica, {}, replica_gauges(name, nbytes())))


class Keeper(Sums):
    """The one replica that does the upkeep and adds up the metrics. Requests do not depend on it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(self._gauges)
        self._upkeep = Upkeep(_start("keeper", settings), settings)
        self._threads = self._upkeep.start()

    def check_health(self) -> None:
        if not all(thread.is_alive() for thread in self._threads):
            raise RuntimeError("upkeep has stopped")

    def _gauges(self) -> dict[Series, float]:
        return {gauge(name): value for name, value in self._upkeep.figures().items()}


class Lexical(LexicalChannels):
    def __init__(self, settings: Settings, keeper: Handle) -> None:
        super().__init__(_start("lexical", settings), settings.cache_size)
        load_default_dictionary(settings)
        self._reporting = _keep_reporting_cache("lexical", settings, keeper, lambda: self.warm.cache.nbytes)


class Vector(EmbeddingChannels):
    def __init__(self, settings: Settings, keeper: Handle) -> None:
        super().__init__(_start("vector", settings), settings.cache_size, load_embedders(settings))
        self._reporting = _keep_reporting_cache("vector", settings, keeper, lambda: self.warm.cache.nbytes)


class Rerank:
    def __init__(self, settings: Settings, keeper: Handle) -> None:
        log_as_json("reranker", settings.log_file)
        reranker = load_reranker(settings)
        assert reranker is not None
        self._reranker = reranker
        self._reporting = _keep_reporting_cache("reranker", settings, keeper, lambda: 0)

    async def score(self, query: str, texts: list[str]) -> list[float | None]:
        return await self._reranker.score(query, texts)


class Fusion:
    def __init__(
        self,
        settings: Settings,
        keeper: Handle,
        lexical: Handle,
        vector: Handle,
        rerank: Handle | None = None,
    ) -> None:
        serve_client = _get_global_client()
        assert serve_client is not None
        require_safe_exposure(settings, serve_client.http_config.host)
        limits, store = settings.limits, _start("fusion", settings)
        reranker = None if rerank is None else DeployedReranker(rerank, limits)
        engine = Engine(
            settings, store, DeployedChannels(lexical, limits), DeployedChannels(vector, limits), reranker
        )
        self._front = Front(engine, DeployedMonitor(keeper, limits))
        self._reporting = _keep_reporting(self._front.monitor, self._front.report)
        load_default_dictionary(settings)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return create_api(self._front)
