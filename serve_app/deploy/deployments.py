"""The Ray Serve deployments: thin shells around the engine's plain classes."""

import asyncio
import contextvars
import functools
import gc
import inspect
import logging
import os
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from ray import serve
from starlette.types import ASGIApp

from cluster.channels.lexical import LexicalChannels
from cluster.channels.vector import VectorChannels
from cluster.concurrency.allocator import return_freed_memory
from cluster.engine import Engine
from cluster.maintenance.upkeep import Upkeep
from cluster.models.embedders import load_embedders
from cluster.models.rerankers import load_reranker
from cluster.ray_runtime.internals import serve_address
from cluster.ray_runtime.proxies import is_behind_python_proxy
from cluster.ray_runtime.sentinel import kill_me_if_stopped
from cluster.store import Store
from cluster.tables.analyzers import load_default_dictionary
from retrieval.kernels import load_kernels
from schemas.errors import ScopefuseError
from schemas.settings.root import Settings
from serve_app.api import create_api
from serve_app.deploy.placement import belongs_to
from serve_app.deploy.remotes import DeployedChannels, DeployedMonitor, DeployedReranker, Handle
from serve_app.http.exposure import require_safe_exposure
from serve_app.http.state import ServerState
from serve_app.telemetry.logs import log_as_json, portable
from serve_app.telemetry.metrics import (
    REPORT_SECONDS,
    MetricsAggregator,
    Report,
    Series,
    gauge,
    replica_gauges,
)
from serve_app.telemetry.metrics_mirror import MetricsMirror

# At Python's 700, the collector keeps walking over requests that are only waiting for a channel.
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
KEEPER_NICENESS = 5  # a third of a replica's share of a busy processor, so that upkeep still keeps up
SLOW_PROXY = (
    "Serve was started without scopefuse.deploy.prepare_worker, so requests pass its slow Python proxy, "
    "and every fusion replica caches every scope"
)

Replica = TypeVar("Replica")


def _prepare_process(deployment: str, settings: Settings) -> None:
    kill_me_if_stopped()
    log_as_json(deployment, settings.log_file)
    gc.freeze()  # or each full collection would walk over all modules, while requests wait


def _open_store(deployment: str, settings: Settings) -> Store:
    """Prepares the process too. Under `serve deploy`, any replica may be the one that creates the store."""
    _prepare_process(deployment, settings)
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    return_freed_memory(settings.cache_size)
    return Store(settings.data, create_with_shards=settings.shards)


def _returning_failures(deployment: str) -> Callable[[type[Replica]], type[Replica]]:
    """Its methods return their exceptions, each with its traceback. Serve would log a raised one's message."""

    def sendable(outcome: object) -> object:
        return portable(outcome, deployment) if isinstance(outcome, Exception) else outcome

    def wrap(method: Callable[..., Awaitable[object]]) -> Callable[..., Awaitable[object]]:
        @functools.wraps(method)
        async def call(*arguments: Any, **options: Any) -> object:
            try:
                outcome = await method(*arguments, **options)
            except Exception as error:
                return sendable(error)
            return list(map(sendable, outcome)) if isinstance(outcome, list) else outcome

        return call

    def decorate(replica: type[Replica]) -> type[Replica]:
        for name, method in inspect.getmembers(replica, inspect.iscoroutinefunction):
            if not name.startswith("_") and name != "check_health":
                setattr(replica, name, wrap(method))
        return replica

    return decorate


class _StoreHealthCheck:
    _store: Store

    def check_health(self) -> None:
        if any(table.was_replaced for table in (*self._store.log_tables(), self._store.keys)):
            raise RuntimeError("a table has lost commits that this replica may have cached")


def _keep_reporting(monitor: DeployedMonitor | MetricsMirror, report: Callable[[], Report]) -> object:
    async def loop() -> None:
        while True:
            with suppress(ScopefuseError):  # the next report holds all that this one did
                await monitor.report(report())
            await asyncio.sleep(REPORT_SECONDS)

    return asyncio.create_task(loop(), context=contextvars.Context())


def _keep_reporting_cache(name: str, settings: Settings, keeper: Handle, nbytes: Callable[[], int]) -> object:
    replica, monitor = uuid.uuid4().hex, DeployedMonitor(keeper, settings.limits)
    return _keep_reporting(monitor, lambda: Report(replica, {}, replica_gauges(name, nbytes())))


class Keeper(MetricsAggregator, _StoreHealthCheck):
    """Does the upkeep of its share of the shards. One of them adds up the metrics. Requests depend on none."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        os.nice(KEEPER_NICENESS)  # first, since on Linux it holds for this thread and those that it starts
        self._store = _open_store("keeper", settings)
        replica = serve.get_replica_context().replica_tag
        self._upkeep = Upkeep(self._store, settings, functools.partial(belongs_to, replica, "keeper"))
        self._threads = self._upkeep.start()
        # This handle's router is also how it hears of the other keepers.
        monitor = DeployedMonitor(serve.get_deployment_handle("keeper"), settings.limits)
        self._reporting = _keep_reporting(monitor, lambda: Report(replica, {}, self._gauges()))

    def check_health(self) -> None:
        super().check_health()
        if not all(thread.is_alive() for thread in self._threads):
            raise RuntimeError("upkeep has stopped")

    def _gauges(self) -> dict[Series, float]:
        figures = {gauge(name): value for name, value in self._upkeep.figures().items()}
        return figures | {gauge("replicas", deployment="keeper"): 1}


@_returning_failures("lexical")
class Lexical(LexicalChannels, _StoreHealthCheck):
    def __init__(self, settings: Settings, keeper: Handle) -> None:
        self._store = _open_store("lexical", settings)
        load_kernels()
        super().__init__(self._store, settings.cache_size)
        load_default_dictionary(settings)
        self._reporting = _keep_reporting_cache(
            "lexical", settings, keeper, lambda: self.indexes.cache.nbytes
        )


@_returning_failures("vector")
class Vector(VectorChannels, _StoreHealthCheck):
    def __init__(self, settings: Settings, keeper: Handle) -> None:
        self._store = _open_store("vector", settings)
        load_kernels()
        super().__init__(self._store, settings.cache_size, load_embedders(settings))
        self._reporting = _keep_reporting_cache("vector", settings, keeper, lambda: self.indexes.cache.nbytes)


@_returning_failures("reranker")
class Rerank:
    def __init__(self, settings: Settings, keeper: Handle) -> None:
        _prepare_process("reranker", settings)
        reranker = load_reranker(settings)
        assert reranker is not None
        self._reranker = reranker
        self._reporting = _keep_reporting_cache("reranker", settings, keeper, lambda: 0)

    async def is_latin_only(self) -> bool:
        return await self._reranker.is_latin_only()

    async def score(self, query: str, texts: list[str], scope_id: str = "") -> list[float | None]:
        return await self._reranker.score(query, texts, scope_id)


class Fusion(_StoreHealthCheck):
    def __init__(
        self,
        settings: Settings,
        is_alone: bool,
        keeper: Handle,
        lexical: Handle,
        vector: Handle,
        rerank: Handle | None = None,
    ) -> None:
        address = serve_address()
        require_safe_exposure(settings, address[0] if address else None)
        limits = settings.limits
        store = self._store = _open_store("fusion", settings)
        if is_behind_python_proxy():
            logging.getLogger("scopefuse").warning(SLOW_PROXY)
        reranker = None if rerank is None else DeployedReranker(rerank, limits)
        engine = Engine(
            settings, store, DeployedChannels(lexical, limits), DeployedChannels(vector, limits), reranker
        )
        mirror = MetricsMirror(DeployedMonitor(keeper, limits).exchange, is_alone)
        self._server = ServerState(engine, mirror)
        self._reporting = _keep_reporting(mirror, self._server.report)
        load_default_dictionary(settings)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return create_api(self._server)
