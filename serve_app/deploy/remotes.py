"""Stand-ins for the parts of the engine that live in other deployments."""

import asyncio
from typing import Any, TypeAlias

from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from cluster.channels.base import ChannelRequest
from cluster.channels.warm import IndexVersion
from cluster.models.embedders.base import ModelInfo
from cluster.models.embedding import Vectors
from retrieval.ranking import ChannelResult
from schemas.errors import ScopefuseError
from schemas.settings.operations import Limits
from serve_app.deploy.placement import REPLICAS, Placement, preferences
from serve_app.telemetry.metrics import ClusterMetrics, Report

Handle: TypeAlias = DeploymentHandle[Any]

ATTEMPTS = 2  # no call changes anything, so one that met a dying replica can go to another
# Shorter than a request's, so that one which may do without vectors still has time to.
SHARE_OF_THE_TIMEOUT = 0.8


class _Deployed:
    def __init__(self, handle: Handle, limits: Limits) -> None:
        # Serve's default, cloudpickle, runs Python code for every tuple.
        self._handle = handle.options(request_serialization="pickle", response_serialization="pickle")
        self._limits = limits

    async def _call(
        self, method: str, *arguments: object, replica: str | None = None, writes: bool = False
    ) -> Any:
        handle = self._handle.options(session_id=replica) if replica else self._handle
        seconds = SHARE_OF_THE_TIMEOUT * (self._limits.write_timeout if writes else self._limits.read_timeout)
        for _ in range(ATTEMPTS):
            try:
                async with asyncio.timeout(seconds):
                    outcome = await getattr(handle, method).remote(*arguments)
            except RayTaskError as error:
                raise error.cause from None
            except RayActorError:
                continue
            except (BackPressureError, DeploymentUnavailableError, TimeoutError):
                break
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        message = f"the {self._handle.deployment_name} deployment is not available; try again"
        raise ScopefuseError("server_overloaded", message)


class DeployedChannels(_Deployed):
    def __init__(self, handle: Handle, limits: Limits) -> None:
        super().__init__(handle, limits)
        self._placement = Placement()

    async def search(self, requests: list[ChannelRequest]) -> list[ChannelResult | Exception]:
        replicas = REPLICAS.get(self._handle.deployment_name, ())
        if len(replicas) < 2 or not requests:
            return list(await self._call("search", requests))
        outcomes: dict[int, ChannelResult | Exception] = {}

        async def ask(replica: str, positions: list[int]) -> None:
            try:
                found = await self._call("search", [requests[n] for n in positions], replica=replica)
                outcomes.update(zip(positions, found, strict=True))
            except ScopefuseError as error:
                outcomes.update(dict.fromkeys(positions, error))
            finally:
                self._placement.release(replica, (scope_ids[n] for n in positions))

        scope_ids = [request.version.key.scope_id for request in requests]
        placed = self._placement.place(scope_ids, replicas)
        await asyncio.gather(*map(ask, placed, placed.values()))
        return [outcomes[position] for position in range(len(requests))]

    async def load(self, version: IndexVersion) -> None:
        """In the replica that its searches go to first."""
        replicas = REPLICAS.get(self._handle.deployment_name, ())
        replica = preferences(version.key.scope_id, replicas)[0] if len(replicas) > 1 else None
        await self._call("load", version, replica=replica, writes=True)

    async def models(self) -> list[ModelInfo]:
        return list(await self._call("models"))

    async def embed_passages(self, model_id: str, texts: list[str], scope_id: str = "") -> Vectors:
        vectors: Vectors = await self._call("embed_passages", model_id, texts, scope_id, writes=True)
        return vectors


class DeployedReranker(_Deployed):
    _is_latin_only: bool | None = None

    async def is_latin_only(self) -> bool:
        if self._is_latin_only is None:
            self._is_latin_only = bool(await self._call("is_latin_only"))
        return self._is_latin_only

    async def score(self, query: str, texts: list[str], scope_id: str = "") -> list[float | None]:
        return list(await self._call("score", query, texts, scope_id))


class DeployedMonitor(_Deployed):
    """The keeper that adds up the metrics. Every caller's router hashes the same name, and so picks the same one."""

    async def report(self, report: Report) -> None:
        await self._call("report", report, replica="metrics")

    async def exchange(self, report: Report, previous: ClusterMetrics | None) -> ClusterMetrics:
        receipt: ClusterMetrics = await self._call("exchange", report, previous, replica="metrics")
        return receipt
