"""The three Ray Serve deployments: thin shells around the engine's plain classes."""

import gc
from typing import Any

from ray import serve
from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import BackPressureError
from ray.serve.handle import DeploymentHandle
from starlette.types import ASGIApp

from cluster.channels import EmbeddingChannels, LexicalChannels, Question, Vectors
from cluster.embedders import load_embedders
from cluster.embedders.base import ModelInfo
from cluster.engine import Engine
from cluster.store import Store
from retrieval.analysis import CURRENT_VERSIONS, load_analyzer
from retrieval.ranking import Findings
from schemas.errors import ScopefuseError
from schemas.settings import Settings
from serve_app.api import create_api
from serve_app.exposure import require_safe_exposure

# Serve's default of 5 would leave nothing to coalesce.
MAX_ONGOING_REQUESTS = 1024
# At Python's 700, the collector keeps walking over requests that are only waiting for a channel.
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def _load_dictionary(settings: Settings) -> None:
    """Otherwise the first Chinese text waits a second for it."""
    load_analyzer(CURRENT_VERSIONS[settings.analyzer]).tokens("数据")


class Lexical(LexicalChannels):
    def __init__(self, settings: Settings) -> None:
        super().__init__(Store(settings.data), settings.cache_size)
        _load_dictionary(settings)


class Vector(EmbeddingChannels):
    def __init__(self, settings: Settings) -> None:
        super().__init__(Store(settings.data), settings.cache_size, load_embedders(settings))


class RemoteChannels:
    """Stands in for the channels of another deployment."""

    def __init__(self, handle: DeploymentHandle[Any]) -> None:
        # Serve's default, cloudpickle, runs Python code for every tuple.
        self._handle = handle.options(request_serialization="pickle", response_serialization="pickle")

    async def search(self, questions: list[Question]) -> list[Findings | Exception]:
        return list(await self._call("search", questions))

    async def models(self) -> list[ModelInfo]:
        return list(await self._call("models"))

    async def embed_passages(self, model_id: str, texts: list[str]) -> Vectors:
        vectors: Vectors = await self._call("embed_passages", model_id, texts)
        return vectors

    async def _call(self, method: str, *arguments: object) -> Any:
        try:
            return await getattr(self._handle, method).remote(*arguments)
        except RayTaskError as error:
            raise error.cause from error
        except (RayActorError, BackPressureError) as error:
            message = f"the {self._handle.deployment_name} channel is not available; try again"
            raise ScopefuseError("server_overloaded", message) from error


class Fusion:
    def __init__(
        self, settings: Settings, lexical: DeploymentHandle[Any], vector: DeploymentHandle[Any]
    ) -> None:
        require_safe_exposure(settings, settings.host)
        store = Store(settings.data, create_with_shards=settings.shards)
        self._engine = Engine(settings, store, RemoteChannels(lexical), RemoteChannels(vector))
        _load_dictionary(settings)
        gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return create_api(self._engine)


def application(settings: Settings) -> serve.Application:
    def bind(name: str, replica: type, *arguments: object) -> serve.Application:
        # No CPU is reserved, so that all three fit on a laptop with two cores.
        options = serve.deployment(
            name=name, max_ongoing_requests=MAX_ONGOING_REQUESTS, ray_actor_options={"num_cpus": 0}
        )
        return options(replica).bind(settings, *arguments)

    return bind("fusion", serve.ingress()(Fusion), bind("lexical", Lexical), bind("vector", Vector))
