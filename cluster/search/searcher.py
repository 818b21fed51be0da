"""One search from start to end: pin the scope, retrieve, fuse, fetch, rerank and log."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from cluster.catalog.catalogs import Catalogs
from cluster.catalog.heads import Head
from cluster.catalog.history import history
from cluster.concurrency.threads import COMPUTING, READING
from cluster.failpoints import failpoint
from cluster.models.rerankers.base import Reranker
from cluster.search.outcome import Hit, SearchOutcome
from cluster.search.retriever import PinnedScope, Retriever
from cluster.store import Store
from cluster.tables.analyzers import learn_analyzer_in_thread
from cluster.tables.query_log import QueryLog
from retrieval.analysis import is_known
from retrieval.pipeline import Retrieval, Selection
from schemas.api.search import SearchRequest
from schemas.errors import ScopefuseError, invalid, scope_not_found
from schemas.families import Family
from schemas.fields import current_time
from schemas.settings.profiles import no_such_profile
from schemas.settings.root import Settings
from schemas.storage.query_log import LoggedSearch

Result = TypeVar("Result")

LARGE_BYTES = 32 * 2**10  # of records; to decode or encode more would hold up an event loop
UNKNOWN_PROFILE = "scope-profile"
DAMAGED_SHARD = "damaged-shard"


class Searcher:
    def __init__(
        self,
        store: Store,
        catalogs: Catalogs,
        retriever: Retriever,
        reranker: Reranker | None,
        settings: Settings,
        query_log: QueryLog | None = None,
    ) -> None:
        self._store = store
        self._catalogs = catalogs
        self._retriever = retriever
        self._reranker = reranker
        self._settings = settings
        self._query_log = query_log

    async def search(
        self, scope_id: str, family: Family, request: SearchRequest, auto: bool = False, may_log: bool = True
    ) -> SearchOutcome:
        """With `auto`, a request without a mode is hybrid while a model answers, and text otherwise."""
        is_sampled = may_log and self._query_log and self._query_log.samples()
        search = self._search_and_log if is_sampled else self.search_at
        return await self._at_latest(scope_id, lambda scope: search(scope, family, request, auto))

    async def warm(self, scope_id: str) -> None:
        """Loads what the scope's searches will need."""

        async def warm_at(scope: PinnedScope) -> None:
            await learn_analyzer_in_thread(self._store, scope.record.analyzer)
            await self._retriever.warm(scope)

        await self._at_latest(scope_id, warm_at)

    async def _at_latest(self, scope_id: str, read: Callable[[PinnedScope], Awaitable[Result]]) -> Result:
        """Pins the scope and reads it. Starts again if its vector table was replaced and removed meanwhile."""
        catalog = await self._catalogs.existing(scope_id)
        scope = PinnedScope(scope_id, catalog, *catalog.pin())
        try:
            return await read(scope)
        except ScopefuseError as error:
            if error.code != "store_unavailable" or not scope.record.table:
                raise
            if (await self._catalogs.existing(scope_id)).pin()[1].table == scope.record.table:
                raise
        return await self._at_latest(scope_id, read)

    async def search_at(
        self, scope: PinnedScope, family: Family, request: SearchRequest, auto: bool = False
    ) -> SearchOutcome:
        failpoint("search.before_plan", scope.scope_id, request)
        if not is_known(scope.record.analyzer):
            await learn_analyzer_in_thread(self._store, scope.record.analyzer)
        settings = self._settings
        degraded: tuple[str, ...] = ()
        if (profile := request.profile or scope.record.profile or settings.profile) not in settings.profiles:
            if request.profile:
                raise invalid(["profile"], no_such_profile(profile, settings.profiles))
            profile, degraded = settings.profile, (UNKNOWN_PROFILE,)  # the scope's has left the settings
        if request.mode is None and (auto or family.prefers_hybrid):
            retrieval = await self._retriever.retrieve_in_best_mode(scope, family, request, profile, auto)
        else:
            mode = request.mode or "text"
            retrieval = await self._retriever.retrieve(scope, family, request, profile, mode)

        reranker = self._reranker if family.is_reranked else None
        selection = Selection(retrieval.plan, retrieval.rankings, will_rerank=reranker is not None)
        if reranker:
            heads = await self._fetch(scope, retrieval, selection)
            ranked = [heads[found.artifact_id] for found in selection.candidates]
            if texts := await COMPUTING.run_if(_are_large(ranked), scope.scope_id, _texts, ranked):
                selection.rerank(await reranker.score(request.query, texts, scope.scope_id))
            selection.finish()
        else:
            selection.finish()
            heads = await self._fetch(scope, retrieval, selection)

        hits = [Hit(heads[found.artifact_id], found) for found in selection.candidates]
        if scope.catalog.log.table.damaged_versions:
            degraded += (DAMAGED_SHARD,)
        why = (await scope.catalog.fetch(family.name, [id_])).get(id_) if (id_ := request.why) else None
        degraded, is_large = retrieval.degraded + degraded, _are_large(hit.head for hit in hits)
        return SearchOutcome(scope.scope_id, hits, retrieval, selection, degraded, is_large, why)

    async def _fetch(self, scope: PinnedScope, retrieval: Retrieval, selection: Selection) -> dict[str, Head]:
        """Each candidate's revision that was ranked. One that has since left search leaves the selection."""
        scope_id, catalog, family = scope.scope_id, scope.catalog, retrieval.plan.family.name
        if catalog.incarnation != scope.record.incarnation:
            raise scope_not_found(scope_id)
        newest = await catalog.fetch(family, [found.artifact_id for found in selection.candidates])
        if _are_large(newest.values()):  # a head caches its view
            await COMPUTING.run(scope_id, lambda: [head.search_view() for head in newest.values()])
        ranked: dict[str, int] = {}
        for ranking in retrieval.rankings.values():
            ranked.update(zip(ranking.artifact_ids, ranking.revisions, strict=True))
        heads, replaced = {}, []
        for id_, head in newest.items():
            view = head.search_view()
            if (view.eligible or scope.is_past) and catalog.floors.floor(family, id_).erased_at <= scope.seq:
                if view.revision == ranked[id_]:
                    heads[id_] = head
                else:
                    replaced.append((id_, ranked[id_]))
        if replaced:
            earlier = await READING.run(scope_id, history, self._store, scope_id, family, replaced)
            heads |= {key[0]: earlier[key] for key in replaced if key in earlier}  # unless just erased
        selection.keep_fetched(heads)
        return heads

    async def _search_and_log(
        self, scope: PinnedScope, family: Family, request: SearchRequest, auto: bool = False
    ) -> SearchOutcome:
        """Logs the request with its clock, mode and profile filled in, so that a replay can repeat it."""
        assert self._query_log
        request = request.model_copy(update={"now": request.now or current_time()})
        outcome = await self.search_at(scope, family, request, auto)
        plan = outcome.retrieval.plan
        as_served = request.model_copy(update={"mode": plan.mode, "profile": plan.profile_name})
        logged = LoggedSearch(
            scope_id=scope.scope_id,
            incarnation=scope.record.incarnation,
            seq=scope.seq,
            family=family.name,
            request=as_served.model_dump_json(exclude_unset=True, exclude={"explain", "why"}),
            results=outcome.ranked(),
        )
        return outcome._replace(search_id=self._query_log.add(logged))


def _are_large(heads: Iterable[Head]) -> bool:
    return sum(len(head.body) for head in heads) > LARGE_BYTES


def _texts(heads: list[Head]) -> list[str]:
    return [head.artifact().content["text"] for head in heads]
