"""One search from start to end: pin the scope, ask the channels, fuse, fetch and rerank."""

import asyncio
import functools
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from cluster.catalog.catalogs import Catalogs
from cluster.catalog.heads import Head
from cluster.catalog.history import history
from cluster.channels.channels import UNCOVERED_SCRIPT, ChannelQuery, Channels, TakesLonger
from cluster.concurrency.coalescer import Coalescer
from cluster.concurrency.threads import COMPUTING, READING
from cluster.failpoints import failpoint
from cluster.models.registry import Models
from cluster.models.rerankers.base import Reranker
from cluster.search.answers import Answer, Hit, Pin, are_large
from cluster.store import Store
from cluster.tables.analyzers import learn_analyzer_in_thread
from retrieval.explaining import Retrieval
from retrieval.index.passage_index import MANY_PASSAGES
from retrieval.pipeline import Selection, entrants_of, pool_of, with_spread_of
from retrieval.plan import (
    Setting,
    asks_for_vectors,
    can_do_without_vectors,
    for_an_uncovered_script,
    plan_search,
)
from retrieval.ranking import ChannelResult, Lookup, Ranking
from schemas.api.search import SearchRequest
from schemas.errors import ScopefuseError, invalid, scope_not_found
from schemas.families import ATOMIC, FAMILIES, TYPES_BY_MODE, Family, Mode
from schemas.settings.profiles import no_such_profile
from schemas.settings.root import Settings
from schemas.storage.records import ScopeRecord

Result = TypeVar("Result")

# While one call is being worked on, the next is already on its way.
CALLS_IN_FLIGHT = 2
# Past these, or with an explanation, a search takes milliseconds, and so shares no call and no event loop.
LIGHT_QUERY_BYTES, LIGHT_LIMIT = 128, 20
TEXT_FALLBACK = "text-fallback"
UNKNOWN_PROFILE = "scope-profile"
DAMAGED_SHARD = "damaged-shard"


class _Search(NamedTuple):
    pin: Pin
    family: Family
    request: SearchRequest
    setting: Setting

    @property
    def is_heavy(self) -> bool:
        request = self.request
        is_long = len(request.query.encode()) > LIGHT_QUERY_BYTES
        return is_long or request.limit > LIGHT_LIMIT or request.wants_explanation


class Searcher:
    def __init__(
        self,
        store: Store,
        catalogs: Catalogs,
        lexical: Channels,
        vector: Channels,
        models: Models,
        reranker: Reranker | None,
        settings: Settings,
    ) -> None:
        self._store = store
        self._catalogs = catalogs
        self._models = models
        self._reranker = reranker
        self._settings = settings
        # A queue per mode, not per channel: the quick lexical channel then gets groups as large as the model's.
        self._channels = by_type = {"lexical": lexical, "vector": vector}
        self._queues = {
            mode: Coalescer(functools.partial(_ask, [by_type[type_] for type_ in types]), CALLS_IN_FLIGHT)
            for mode, types in TYPES_BY_MODE.items()
        }

    async def search(
        self, scope_id: str, family: Family, request: SearchRequest, auto: bool = False
    ) -> Answer:
        """With `auto`, a request without a mode is hybrid while a model answers, and text otherwise."""
        return await self._at_the_newest(scope_id, lambda pin: self.search_at(pin, family, request, auto))

    async def _at_the_newest(self, scope_id: str, read: Callable[[Pin], Awaitable[Result]]) -> Result:
        """Again, if the scope's vector table was replaced and removed during the read."""
        catalog = await self._catalogs.existing(scope_id)
        pin = Pin(scope_id, catalog, *catalog.pin())
        try:
            return await read(pin)
        except ScopefuseError as error:
            if error.code != "store_unavailable" or not pin.record.table:
                raise
            if (await self._catalogs.existing(scope_id)).pin()[1].table == pin.record.table:
                raise
        return await self._at_the_newest(scope_id, read)

    async def search_at(self, pin: Pin, family: Family, request: SearchRequest, auto: bool = False) -> Answer:
        failpoint("search.before_plan", pin.scope_id, request)
        await learn_analyzer_in_thread(self._store, pin.record.analyzer)
        setting, went_without = self._setting(request, pin.record)
        search = _Search(pin, family, request, setting)
        if request.mode is None and (auto or family.prefers_hybrid):
            retrieval = await self._retrieve_in_best_mode(search, auto)
        else:
            retrieval = await self._retrieve(search, request.mode or "text")

        reranker = self._reranker if family.is_reranked else None
        selection = Selection(retrieval.plan, retrieval.rankings, will_rerank=reranker is not None)
        if reranker:
            selection.cut_to_rerank_budget()
            heads = await self._fetch(search, retrieval, selection)
            ranked = [heads[found.artifact_id] for found in selection.candidates]
            if texts := await COMPUTING.run_if(are_large(ranked), pin.scope_id, _texts, ranked):
                selection.rerank(await reranker.score(request.query, texts, pin.scope_id))
            selection.finish()
        else:
            selection.finish()
            heads = await self._fetch(search, retrieval, selection)
        hits = [Hit(heads[found.artifact_id], found) for found in selection.candidates]
        if pin.catalog.log.table.damaged_versions:
            went_without += (DAMAGED_SHARD,)
        asked_about = request.why and (await pin.catalog.fetch(family.name, [request.why])).get(request.why)
        return Answer(
            hits, retrieval, selection, pin, retrieval.went_without + went_without, asked_about or None
        )

    async def warm(self, scope_id: str) -> None:
        """Load what the scope's searches will need."""
        await self._at_the_newest(scope_id, self._warm_at)

    async def _warm_at(self, pin: Pin) -> None:
        await learn_analyzer_in_thread(self._store, pin.record.analyzer)
        model = await self._models.for_scope(pin.record) if pin.record.model else None
        families = [family for family in FAMILIES.values() if pin.catalog.heads.ids(family.name)]
        loads = [self._channels["lexical"].load(pin.tokens(family)) for family in families]
        if model:
            loads += [
                self._channels["vector"].load(pin.vectors(own, model.id))
                for own in families
                if own.has_vectors
            ]
        await asyncio.gather(*loads)

    def _setting(self, request: SearchRequest, record: ScopeRecord) -> tuple[Setting, tuple[str, ...]]:
        """A scope whose profile has left the settings is ranked by the default, and the answer says so."""
        settings = self._settings
        name = request.profile or record.profile or settings.profile
        went_without: tuple[str, ...] = ()
        if name not in settings.profiles:
            if request.profile:
                raise invalid(["profile"], no_such_profile(name, settings.profiles))
            name, went_without = settings.profile, (UNKNOWN_PROFILE,)
        return Setting(name, settings.profiles[name], settings.weights, record.analyzer), went_without

    async def _retrieve_in_best_mode(self, search: _Search, auto: bool) -> Retrieval:
        family, request = search.family, search.request

        def can_fall_back() -> bool:
            return auto or can_do_without_vectors(family, request, search.setting)

        try:
            if not (asks_for_vectors(family, request) or await self._models.listed()):
                return await self._retrieve(search, "text")
            if await self._models.for_scope(search.pin.record) or not can_fall_back():
                return await self._retrieve(search, "hybrid")
        except ScopefuseError as error:
            if error.status != 503 or not can_fall_back():
                raise
        return (await self._retrieve(search, "text"))._replace(went_without=(TEXT_FALLBACK,))

    async def _retrieve(self, search: _Search, mode: Mode) -> Retrieval:
        started = time.perf_counter()
        family, pin, record = search.family, search.pin, search.pin.record
        is_heavy = search.is_heavy
        plan = await COMPUTING.run_if(
            is_heavy, pin.scope_id, plan_search, family, search.request, mode, search.setting
        )
        is_large = len(pin.catalog.heads.ids(family.name)) >= min(
            MANY_PASSAGES, self._settings.huge_scope_rows
        )
        if plan.lookup.wants_spread and (is_large or record.table):
            plan = plan._replace(lookup=plan.lookup._replace(among=()))
        needs = {"lexical": pin.tokens(family)}
        if mode != "text":
            model = await self._models.for_scope(record)
            if model is None:
                raise _without_vectors(family, mode, await self._models.why_none_for(record))
            needs["vector"] = pin.vectors(family, model.id)

        rankings: dict[str, Ranking] = {}
        seconds: defaultdict[str, float] = defaultdict(float)

        async def ask(mode: Mode, lookup: Lookup, vector: bytes | None = None) -> list[ChannelResult]:
            questions = [
                ChannelQuery(needs[type_], lookup, not (is_large or is_heavy), vector, is_heavy)
                for type_ in TYPES_BY_MODE[mode]
            ]
            outcomes = await self._outcomes(mode, questions)
            for found in outcomes:
                for name in found.rankings:
                    seconds[name] += found.seconds
            return outcomes

        first = await ask(mode, plan.lookup)
        went_without = tuple(reason for found in first for reason in found.went_without)
        for found in first:
            rankings.update(found.rankings)
        if UNCOVERED_SCRIPT in went_without:
            plan = for_an_uncovered_script(plan, family, search.request)
        if pool := pool_of(plan, rankings):
            (found,) = await ask("text", plan.lookup._replace(pool=pool))
            rankings.update(found.rankings)
        if entrants := entrants_of(plan, rankings):
            for found in await ask(mode, plan.lookup._replace(among=entrants), first[-1].query_vector):
                for name, second in found.rankings.items():
                    rankings[name] = with_spread_of(second, rankings[name], entrants)
        return Retrieval(plan, rankings, went_without, time.perf_counter() - started, seconds)

    async def _outcomes(self, mode: Mode, questions: list[ChannelQuery]) -> list[ChannelResult]:
        outcomes: Sequence[ChannelResult | Exception] = [TakesLonger()] * len(questions)
        if questions[0].is_hurried:
            outcomes = await self._queues[mode].submit(questions)
        if any(isinstance(found, TakesLonger) for found in outcomes):
            outcomes = await asyncio.gather(*map(self._ask_alone, TYPES_BY_MODE[mode], questions, outcomes))
        findings = []
        for found in outcomes:
            if isinstance(found, Exception):
                raise found
            findings.append(found)
        return findings

    async def _ask_alone(
        self, type_: str, question: ChannelQuery, so_far: ChannelResult | Exception
    ) -> ChannelResult | Exception:
        if not isinstance(so_far, TakesLonger):
            return so_far
        again = question._replace(is_hurried=False, query_vector=so_far.query_vector or question.query_vector)
        ((outcome,),) = await _ask([self._channels[type_]], [[again]])
        return outcome

    async def _fetch(self, search: _Search, retrieval: Retrieval, selection: Selection) -> dict[str, Head]:
        """Each candidate as it was ranked. One whose artifact has since left search leaves the selection."""
        family = search.family.name
        catalog, seq = search.pin.catalog, search.pin.seq
        if catalog.incarnation != search.pin.record.incarnation:
            raise scope_not_found(search.pin.scope_id)
        newest = await catalog.fetch(family, [found.artifact_id for found in selection.candidates])
        if are_large(newest.values()):  # a head keeps its listing
            await COMPUTING.run(search.pin.scope_id, lambda: [head.listing() for head in newest.values()])
        heads = {
            id_: head
            for id_, head in newest.items()
            if (head.listing().eligible or search.pin.is_past) and catalog.erased.get((family, id_), 0) <= seq
        }
        ranked: dict[str, int] = {}
        for ranking in retrieval.rankings.values():
            ranked.update(zip(ranking.artifact_ids, ranking.revisions, strict=True))
        if replaced := [
            (id_, ranked[id_]) for id_, head in heads.items() if head.listing().revision != ranked[id_]
        ]:
            scope_id = search.pin.scope_id
            earlier = await READING.run(scope_id, history, self._store, scope_id, family, replaced)
            for id_, revision in replaced:
                del heads[id_]
                if (id_, revision) in earlier:  # unless it has just been erased
                    heads[id_] = earlier[id_, revision]
        selection.keep_fetched(heads)
        return heads


def _texts(heads: list[Head]) -> list[str]:
    return [head.artifact().content["text"] for head in heads]


def _without_vectors(family: Family, mode: Mode, why: str) -> ScopefuseError:
    """The contract words this refusal differently for the two families."""
    reason = f"{mode!r} needs vectors, but {why}"
    if family is ATOMIC:
        return ScopefuseError("artifact_search_not_supported", f"mode: {reason}", {"field": "mode"})
    return invalid(["mode"], reason)


async def _ask(
    channels: list[Channels], group: list[list[ChannelQuery]]
) -> list[tuple[ChannelResult | Exception, ...]]:
    """Each search of the group has a question for each of the channels, and gets an outcome from each."""

    async def ask(channel: Channels, questions: tuple[ChannelQuery, ...]) -> list[ChannelResult | Exception]:
        try:
            return await channel.search(list(questions))
        except Exception as error:
            return [error] * len(questions)

    outcomes = await asyncio.gather(*map(ask, channels, zip(*group, strict=True)))
    return list(zip(*outcomes, strict=True))
