"""One search from start to end: pin the scope, retrieve, fuse, fetch, rerank and log."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from cluster.catalog.catalogs import Catalogs
from cluster.catalog.heads import Head, are_large
from cluster.concurrency.gathering import gather_or_cancel
from cluster.concurrency.threads import COMPUTING
from cluster.failpoints import failpoint
from cluster.models.rerankers.base import Reranker
from cluster.search.fetching import fetch, fetch_and_rescore
from cluster.search.outcome import Hit, SearchOutcome
from cluster.search.reranking import reranker_scores
from cluster.search.retriever import COLUMNS_BY_MODE, UNCOVERED_SCRIPT, PinnedScope, Retriever
from cluster.search.together import retrieve_together
from cluster.store import Store
from cluster.store.handover import SharedRead
from cluster.tables.analyzers import learn_analyzer_in_thread
from cluster.tables.query_log import QueryLog
from retrieval.analysis import is_known
from retrieval.analysis.latin import is_mostly_latin
from retrieval.merging import hit_key, split_hit_key
from retrieval.pipeline import Candidate, Selection
from retrieval.rescoring.selection import RescoredSelection
from schemas.api.search import MemorySearchRequest, SearchRequest
from schemas.errors import ScopefuseError, invalid, scope_not_found
from schemas.families import ATOMIC, Family, Mode
from schemas.fields import clock, current_time
from schemas.settings.profiles import no_such_profile
from schemas.settings.root import Settings
from schemas.storage.query_log import LoggedSearch
from schemas.storage.records import GIVEN_VECTORS, ScopeRecord

Result = TypeVar("Result")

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

        async def search_pinned(scopes: list[PinnedScope]) -> SearchOutcome:
            if not scopes:
                raise scope_not_found(scope_id)
            return await self._search_and_log(scopes[0] if may_log else None, scopes, family, request, auto)

        likely: Mode = "hybrid" if auto or family.prefers_hybrid else "text"
        return await self._at_latest([scope_id], search_pinned, request.mode or likely)

    async def search_memories(
        self, scope_ids: list[str], request: MemorySearchRequest
    ) -> SearchOutcome | None:
        """One ranking of these scopes' memories, by the first one's profile. None if there is nothing to search."""

        async def search_pinned(scopes: list[PinnedScope]) -> SearchOutcome | None:
            own = scopes[0] if scopes and scopes[0].scope_id == scope_ids[0] else None
            profile, degraded = self._profile(own and own.record, request)
            # An empty scope would add nothing but the cost of merging.
            if not (searched := [scope for scope in scopes if scope.catalog.heads.ids(ATOMIC.name)]):
                return None
            _check_vector(searched, request, are_all=len(searched) == len(set(scope_ids)))
            asked = request if searched[0] is own else request.model_copy(update={"profile": profile})
            outcome = await self._search_and_log(own, searched, ATOMIC, asked, True)
            return outcome if searched[0] is own else outcome._replace(degraded=outcome.degraded + degraded)

        return await self._at_latest(list(dict.fromkeys(scope_ids)), search_pinned, request.mode or "hybrid")

    async def warm(self, scope_id: str) -> None:
        """Loads what the scope's searches will need."""

        async def warm_pinned(scopes: list[PinnedScope]) -> None:
            if not scopes:
                raise scope_not_found(scope_id)
            await learn_analyzer_in_thread(self._store, scopes[0].record.analyzer)
            await self._retriever.warm(scopes[0])

        await self._at_latest([scope_id], warm_pinned)

    async def _at_latest(
        self,
        scope_ids: list[str],
        read: Callable[[list[PinnedScope]], Awaitable[Result]],
        mode: Mode | None = None,
    ) -> Result:
        """Pins those that exist, and reads them. Starts again if one is erased or loses its vector table."""
        scopes = await self._pin(scope_ids, mode)
        try:
            return await read(scopes)
        except ScopefuseError as error:
            may_be_stale = error.code == "store_unavailable" and any(scope.record.table for scope in scopes)
            if not (scopes and (may_be_stale or error.code == "scope_not_found")):
                raise
            if _identities(await self._pin(scope_ids)) == _identities(scopes):
                raise
        return await self._at_latest(scope_ids, read)

    async def _pin(self, scope_ids: list[str], mode: Mode | None = None) -> list[PinnedScope]:
        """With the rows of a lone cold scope, if a search in that mode is to follow."""
        shared = SharedRead(COLUMNS_BY_MODE[mode] if mode else ())
        if len(scope_ids) == 1:  # without a task
            catalogs = [await self._catalogs.if_existing(scope_ids[0], shared)]
        else:
            catalogs = await gather_or_cancel(map(self._catalogs.if_existing, scope_ids))
        now = clock()
        scopes = [PinnedScope(c.scope_id, c, *c.pin(), now) for c in catalogs if c is not None and c.record]
        if scopes and (rows := shared.rows) is not None and rows["seq"][-1].as_py() == scopes[0].seq:
            return [scopes[0]._replace(rows=rows)]
        return scopes

    def _profile(self, record: ScopeRecord | None, request: SearchRequest) -> tuple[str, tuple[str, ...]]:
        """With the reason, if it is not the one that the scope names."""
        settings, default = self._settings, self._settings.profile or request.last_resort_profile
        if (profile := request.profile or (record and record.profile) or default) in settings.profiles:
            return profile, ()
        if request.profile:
            raise invalid(["profile"], no_such_profile(profile, settings.profiles))
        return default, (UNKNOWN_PROFILE,)  # the scope's has left the settings

    async def search_at(
        self, scopes: list[PinnedScope], family: Family, request: SearchRequest, auto: bool = False
    ) -> SearchOutcome:
        scope_id = scopes[0].scope_id
        failpoint("search.before_plan", scope_id, request)
        for scope in scopes:
            if not is_known(scope.record.analyzer):
                await learn_analyzer_in_thread(self._store, scope.record.analyzer)
        profile, degraded = self._profile(scopes[0].record, request)
        why_scope, why_head = await _first_to_hold(scopes, family, request.why) if request.why else (0, None)
        if len(scopes) == 1:
            retrieval = await self._retriever.retrieve(scopes[0], family, request, profile, auto)
        else:
            retrieval = await retrieve_together(self._retriever, scopes, request, profile, why_scope)
        reranker, plan = self._reranker if family.is_reranked and request.query else None, retrieval.plan
        if reranker and not is_mostly_latin(plan.query.text) and await reranker.is_latin_only():
            reranker, degraded = None, (*degraded, UNCOVERED_SCRIPT)
        if any(scope.catalog.log.table.damaged_versions for scope in scopes):
            degraded += (DAMAGED_SHARD,)
        degraded = tuple(dict.fromkeys(retrieval.degraded + degraded))
        why = (hit_key(why_scope, request.why), why_head) if request.why else None

        def outcome() -> SearchOutcome:
            hits = [_hit(found, heads, scopes) for found in selection.candidates]
            is_large = are_large([head for hit in hits for head in (hit.head, *hit.repeats)])
            return SearchOutcome(scope_id, scopes, hits, retrieval, selection, degraded, is_large, why)

        selection: Selection
        if plan.query.wants_signals:
            selection = RescoredSelection(plan, retrieval.rankings, will_rerank=reranker is not None)
            heads, is_heavy = await fetch_and_rescore(self._store, scopes, retrieval, selection)
        else:
            selection = Selection(plan, retrieval.rankings, will_rerank=reranker is not None)
            if reranker is None:
                selection.finish()
            selection.keep_fetched(heads := await fetch(self._store, scopes, retrieval, selection.ids))
            is_heavy = False
        if reranker:
            selection.rerank(await reranker_scores(reranker, outcome()))
        if reranker or plan.query.wants_signals:
            await COMPUTING.run_if(is_heavy, scope_id, selection.finish)
        return outcome()

    async def _search_and_log(
        self,
        asked: PinnedScope | None,
        scopes: list[PinnedScope],
        family: Family,
        request: SearchRequest,
        auto: bool,
    ) -> SearchOutcome:
        """Logs a sample under the scope that was `asked`, with the clock, mode and profile that a replay needs."""
        if not (asked and self._query_log and self._query_log.samples()):
            return await self.search_at(scopes, family, request, auto)
        request = request.model_copy(update={"now": request.now or current_time()})
        outcome = await self.search_at(scopes, family, request, auto)
        plan, is_alone = outcome.retrieval.plan, scopes == [asked]
        # Each of several scopes may have had a mode of its own.
        mode = {"mode": plan.mode} if len(scopes) == 1 or plan.mode == "text" else {}
        as_served = request.model_copy(update={"profile": plan.profile_name, **mode})
        logged = LoggedSearch(
            scope_id=asked.scope_id,
            incarnation=asked.record.incarnation,
            seq=asked.seq,
            family=family.name,
            request=as_served.model_dump_json(exclude_unset=True, exclude={"explain", "why"}),
            results=outcome.ranked(),
            clock=asked.clock,
            searched=[] if is_alone else [(s.scope_id, s.record.incarnation, s.seq) for s in scopes],
        )
        return outcome._replace(search_id=self._query_log.add(logged))


def _check_vector(scopes: Sequence[PinnedScope], request: MemorySearchRequest, are_all: bool) -> None:
    """It serves the scopes whose vectors are given, and may be meant for one that is still empty."""
    if request.vector is None:
        return
    given = [scope for scope in scopes if scope.record.model == GIVEN_VECTORS]
    if are_all and not given:
        raise invalid(
            ["vector"], "is only for a scope whose first memory came with one; this one's are the server's"
        )
    if not request.query and len(given) < len(scopes):
        raise invalid(["query"], "is needed, since not all of the scopes have given vectors")
    for scope in given:
        if len(request.vector) != (width := scope.record.width):
            reason = f"has {len(request.vector)} numbers, but the vectors of {scope.scope_id!r} have {width}"
            raise invalid(["vector"], reason)


async def _first_to_hold(scopes: list[PinnedScope], family: Family, id_: str) -> tuple[int, Head | None]:
    for number, scope in enumerate(scopes):
        if head := (await scope.catalog.fetch(family.name, [id_])).get(id_):
            return number, head
    return 0, None


def _identities(scopes: list[PinnedScope]) -> list[object]:
    return [(scope.record.incarnation, scope.record.table) for scope in scopes]


def _hit(found: Candidate, heads: dict[str, Head], scopes: list[PinnedScope]) -> Hit:
    number, artifact_id = split_hit_key(found.artifact_id)
    return Hit(
        heads[found.artifact_id],
        found,
        scopes[number],
        number,
        artifact_id,
        [heads[key] for key in found.repeats],
    )
