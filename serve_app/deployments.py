"""The Ray Serve deployments: thin shells around the engine's plain classes."""

import gc

from ray import serve
from starlette.types import ASGIApp

from cluster.analyzers import load_dictionary
from cluster.channels import EmbeddingChannels, LexicalChannels
from cluster.embedders import load_embedders
from cluster.engine import Engine
from cluster.rerankers import load_reranker
from cluster.store import Store
from retrieval.analysis import Definition
from schemas.settings import Settings
from serve_app.api import create_api
from serve_app.exposure import require_safe_exposure
from serve_app.remotes import DeployedChannels, DeployedReranker, Handle

# Serve's default of 5 would leave nothing to coalesce.
MAX_ONGOING_REQUESTS = 1024
# At Python's 700, the collector keeps walking over requests that are only waiting for a channel.
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def _load_dictionary(settings: Settings) -> None:
    load_dictionary(Definition.of(settings.analyzers[settings.analyzer]).define())


class Lexical(LexicalChannels):
    def __init__(self, settings: Settings) -> None:
        super().__init__(Store(settings.data), settings.cache_size)
        _load_dictionary(settings)


class Vector(EmbeddingChannels):
    def __init__(self, settings: Settings) -> None:
        super().__init__(Store(settings.data), settings.cache_size, load_embedders(settings))


class Rerank:
    def __init__(self, settings: Settings) -> None:
        reranker = load_reranker(settings)
        assert reranker is not None
        self._reranker = reranker

    async def score(self, query: str, texts: list[str]) -> list[float | None]:
        return await self._reranker.score(query, texts)


class Fusion:
    def __init__(
        self, settings: Settings, lexical: Handle, vector: Handle, rerank: Handle | None = None
    ) -> None:
        require_safe_exposure(settings, settings.host)
        store = Store(settings.data, create_with_shards=settings.shards)
        reranker = None if rerank is None else DeployedReranker(rerank)
        self._engine = Engine(settings, store, DeployedChannels(lexical), DeployedChannels(vector), reranker)
        _load_dictionary(settings)
        gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return create_api(self._engine)


def application(settings: Settings) -> serve.Application:
    def bind(name: str, replica: type, *arguments: object) -> serve.Application:
        # No CPU is reserved, so that all of them fit on a laptop with two cores.
        options = serve.deployment(
            name=name, max_ongoing_requests=MAX_ONGOING_REQUESTS, ray_actor_options={"num_cpus": 0}
        )
        return options(replica).bind(settings, *arguments)

    parts = [bind("lexical", Lexical), bind("vector", Vector)]
    if settings.reranker:
        parts.append(bind("reranker", Rerank))
    return bind("fusion", serve.ingress()(Fusion), *parts)
