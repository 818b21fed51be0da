"""Searching a store directly, without Ray."""

import orjson

from cluster.engine import Engine
from cluster.models.rerankers import load_reranker
from cluster.search.response import unified_response
from cluster.store import Store
from retrieval.modes import best_mode
from schemas.api.search import SearchRequest
from schemas.errors import ScopefuseError
from schemas.families import Family, Mode
from schemas.settings.root import NO_EMBEDDING, Settings
from scopefuse.cli.backends.base import Found, tell_text_fallback


class LocalBackend:
    """Loads the model only for searches that need it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._engines: dict[tuple[bool, ...], Engine] = {}

    async def search(self, scope_id: str, family: Family, request: SearchRequest) -> Found:
        mode = best_mode(family, request, request.mode is None and await self._has_model(scope_id))
        try:
            return await self._search(scope_id, family, request, mode)
        except ScopefuseError as refusal:
            if request.mode or refusal.parameter != "mode":
                raise
            tell_text_fallback(refusal)
        return await self._search(scope_id, family, request, "text")

    async def _search(self, scope_id: str, family: Family, request: SearchRequest, mode: Mode) -> Found:
        searcher = self._engine(with_models=mode != "text", reranks=family.is_reranked).searcher
        outcome = await searcher.search(
            scope_id, family, request.model_copy(update={"mode": mode}), may_log=False
        )
        return Found(orjson.loads(unified_response(outcome)), outcome.degraded)

    async def _has_model(self, scope_id: str) -> bool:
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
