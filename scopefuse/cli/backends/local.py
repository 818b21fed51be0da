"""Searching a store directly, without Ray."""

import orjson

from cluster.engine import Engine
from cluster.models.rerankers import load_reranker
from cluster.search.response import unified_response
from cluster.store import Store
from schemas.api.search import SearchRequest
from schemas.families import Family
from schemas.settings.root import NO_EMBEDDING, Settings
from scopefuse.cli.backends.base import Found


class LocalBackend:
    """Loads the model only for searches that need it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._engines: dict[tuple[bool, ...], Engine] = {}

    async def search(self, scope_id: str, family: Family, request: SearchRequest) -> Found:
        with_models = request.mode in ("vector", "hybrid")
        engine = self._engine(with_models=with_models, reranks=family.is_reranked)
        answer = await engine.searcher.search(scope_id, family, request)
        return Found(orjson.loads(unified_response(family, request, answer)), answer.went_without)

    async def may_have_vectors(self, scope_id: str) -> bool:
        if self._settings.embedding == NO_EMBEDDING:
            return False
        _, record = (await self._engine().catalogs.existing(scope_id)).pin()
        return record.model is not None

    async def aclose(self) -> None:
        self._engines.clear()

    def _engine(self, *, with_models: bool = False, reranks: bool = False) -> Engine:
        if (needs := (with_models, reranks)) not in self._engines:
            store = Store(self._settings.data)
            reranker = load_reranker(self._settings) if reranks else None
            self._engines[needs] = Engine.in_process(self._settings, store, with_models, reranker)
        return self._engines[needs]
