"""A search's first half: plan it, and get a ranking from each channel."""

import asyncio
import functools
import time
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from cluster.catalog.catalog import Catalog
from cluster.channels.base import ChannelRequest, Channels, RetryAlone
from cluster.channels.loading import IndexKey, VectorTableRef
from cluster.channels.vector import UNCOVERED_RECORDS
from cluster.channels.warm import IndexVersion
from cluster.concurrency.coalescer import Coalescer
from cluster.concurrency.threads import COMPUTING
from cluster.models.registry import Models
from cluster.store import ADDRESS
from cluster.store.handover import HandedRows
from cluster.store.scope_log import SENT_BYTES
from retrieval.analysis.latin import is_mostly_latin
from retrieval.fusion import POOL_BM25, Rankings
from retrieval.index.passage_index import MANY_PASSAGES
from retrieval.modes import best_mode, may_fall_back_to_text
from retrieval.pipeline import Retrieval
from retrieval.plan import Plan, plan_search, without_vectors
from retrieval.query import OWN_CANDIDATES, Pool
from retrieval.ranking import ChannelReport, ChannelResult, Ranking
from schemas.api.search import SearchRequest
from schemas.api.where import FieldPath, comparisons_in, fields_in
from schemas.errors import ScopefuseError, invalid
from schemas.families import ATOMIC, FAMILIES, TYPES_BY_MODE, ChannelType, Family, Mode
from schemas.settings.root import Settings
from schemas.storage.records import GIVEN_VECTORS, ScopeRecord

CALLS_IN_FLIGHT = 2  # while one batch is being worked on, the next is already on its way
# Past these, or with an explanation, a search takes milliseconds, and so shares no batch and no event loop.
LIGHT_QUERY_BYTES, LIGHT_LIMIT = 128, 20
LIGHT_FILTER_VALUES = 16
TEXT_FALLBACK = "text-fallback"
UNCOVERED_SCRIPT = "query-script"
COLUMNS_BY_MODE: dict[Mode, tuple[str, ...]] = {
    "text": ("context", "analyzer", "tokens"),
    "vector": ("context", "model", "vectors"),
    "hybrid": ("context", "analyzer", "tokens", "model", "vectors"),
}
"""What the indexes need beside a catalog's."""


class PinnedScope(NamedTuple):
    """A scope as of one sequence number, which every step of a search reads."""

    scope_id: str
    catalog: Catalog
    seq: int
    record: ScopeRecord
    clock: int
    """What has expired by then is not searched. In microseconds since 1970."""
    is_past: bool = False
    """For a replay: artifacts that have since become inactive are still results."""
    vectors_in_hindsight: bool = False
    """For a replay: vectors that a job made later count too."""
    rows: pa.Table | None = None
    """All up to `seq`, if the scope was cold and small."""

    def rows_for(self, version: IndexVersion, type_: ChannelType) -> tuple[HandedRows, ...]:
        """What this process has of those that the index may lack."""
        if self.rows is None:
            return self.catalog.recent_writes.give((version.key.family, version.key.producer), self.seq)
        others = {*COLUMNS_BY_MODE["hybrid"]} - {*COLUMNS_BY_MODE["text" if type_ == "lexical" else "vector"]}
        others |= (
            {"scope_id", ADDRESS} if version.fields or type_ == "vector" else {"scope_id", ADDRESS, "body"}
        )
        own = self.rows.select([name for name in self.rows.column_names if name not in others])
        # Compression hides the size of some.
        return (HandedRows.of(0, own),) if own.get_total_buffer_size() <= 2 * SENT_BYTES else ()

    def lexical_index(self, family: Family, fields: frozenset[FieldPath] = frozenset()) -> IndexVersion:
        key = IndexKey(self.scope_id, self.record.incarnation, family.name, self.record.analyzer)
        return IndexVersion(key, self.seq, fields=fields)

    def vector_index(
        self, family: Family, model_id: str, fields: frozenset[FieldPath] = frozenset()
    ) -> IndexVersion:
        record = self.record
        key = IndexKey(
            self.scope_id, record.incarnation, family.name, model_id, record.width, self.vectors_in_hindsight
        )
        if (table := record.table) is None:
            return IndexVersion(key, self.seq, fields=fields)
        name = table["name"] if table["model"] == model_id and family.name in table["families"] else None
        return IndexVersion(key, self.seq, VectorTableRef(table["seq"], name, table["rows"]), fields)


class Prepared(NamedTuple):
    plan: Plan
    requests: dict[ChannelType, ChannelRequest]
    """There is always one for the lexical channel, which a second call may need in any mode."""

    @property
    def types(self) -> tuple[ChannelType, ...]:
        """Those of the mode, less the vectors if the model does not cover the query."""
        return tuple(type_ for type_ in TYPES_BY_MODE[self.plan.mode] if type_ in self.requests)

    def for_the_mode(self) -> list[ChannelRequest]:
        return [self.requests[type_] for type_ in self.types]


class Retriever:
    def __init__(self, lexical: Channels, vector: Channels, models: Models, settings: Settings) -> None:
        self._models = models
        self._settings = settings
        self._channels = {"lexical": lexical, "vector": vector}
        # A queue per mode, not per channel: the quick lexical channel then gets batches as large as the model's.
        self._queues = {
            types: Coalescer(functools.partial(self._send_batch, types), CALLS_IN_FLIGHT)
            for types in TYPES_BY_MODE.values()
        }

    async def warm(self, scope: PinnedScope) -> None:
        model = scope.record.model
        if model not in (None, GIVEN_VECTORS) and not await self._models.for_scope(scope.record):
            model = None
        loads = []
        for family in FAMILIES.values():
            if scope.catalog.heads.ids(family.name):
                loads.append(self._channels["lexical"].load(scope.lexical_index(family)))
                if model and family.has_vectors:
                    loads.append(self._channels["vector"].load(scope.vector_index(family, model)))
        await asyncio.gather(*loads)

    async def retrieve(
        self, scope: PinnedScope, family: Family, request: SearchRequest, profile: str, auto: bool
    ) -> Retrieval:
        """Without a mode, text stands in for a model that is unlisted or down: with `auto`, or if text will do."""
        started, is_left_open = time.perf_counter(), request.mode is None and (auto or family.prefers_hybrid)
        weights = self._settings.profiles[profile].weights or self._settings.weights
        may_fall_back = is_left_open and (auto or may_fall_back_to_text(family, request, weights))

        async def in_mode(mode: Mode, degraded: tuple[str, ...]) -> Retrieval:
            prepared = await self.prepare(scope, family, request, profile, mode)
            retrieval = await self.complete(
                prepared, await self._ask(prepared.types, prepared.for_the_mode()), started
            )
            return retrieval._replace(degraded=degraded) if degraded else retrieval

        if not is_left_open:
            return await in_mode(request.mode or "text", ())
        try:
            return await in_mode(*await self.mode_for(scope, family, request, may_fall_back))
        except ScopefuseError as error:
            if error.status != 503 or not may_fall_back:
                raise
        return await in_mode("text", (TEXT_FALLBACK,))

    async def mode_for(
        self, scope: PinnedScope, family: Family, request: SearchRequest, may_fall_back: bool
    ) -> tuple[Mode, tuple[str, ...]]:
        """The request's, or else the best that the scope allows. With the reason if that lacks something."""
        if request.mode:
            return request.mode, ()
        if scope.record.model == GIVEN_VECTORS:
            return "hybrid" if request.query_vector() else "text", ()
        mode = best_mode(family, request, bool(await self._models.listed()))
        is_served = mode == "text" or await self._models.for_scope(scope.record)
        return (mode, ()) if is_served or not may_fall_back else ("text", (TEXT_FALLBACK,))

    async def prepare(
        self, scope: PinnedScope, family: Family, request: SearchRequest, profile: str, mode: Mode
    ) -> Prepared:
        record, settings, tests = scope.record, self._settings, comparisons_in(request.condition())
        is_long = len(request.query.encode()) > LIGHT_QUERY_BYTES
        is_long |= sum(1 + len(test.texts) + len(test.numbers) for test in tests) > LIGHT_FILTER_VALUES
        is_heavy = is_long or request.limit > LIGHT_LIMIT or request.wants_explanation
        is_large = len(scope.catalog.heads.ids(family.name)) >= min(MANY_PASSAGES, settings.huge_scope_rows)
        plan = await COMPUTING.run_if(
            is_heavy, scope.scope_id, plan_search, family, request, mode, profile, settings, record.analyzer
        )
        model_id, vector = None, None
        if mode != "text" and record.model == GIVEN_VECTORS and (vector := request.query_vector()):
            model_id = GIVEN_VECTORS
        elif mode != "text":
            if not (model := await self._models.for_scope(record)):
                raise _no_model_error(family, mode, await self._models.why_none_for(record))
            if model.latin_only and not is_mostly_latin(plan.query.text):
                plan = without_vectors(plan)
            else:
                model_id = model.id
        # Only another channel has a use for the scores of all heads, and a large scope has too many to send.
        is_alone = not model_id and len(family.channels_of("lexical")) == 1
        listed = OWN_CANDIDATES if is_alone or is_large or record.table else None
        query, fields = (
            plan.query._replace(clock=scope.clock, distribution_ids=listed),
            fields_in(plan.query.where),
        )

        version, is_batched = scope.lexical_index(family, fields), not (is_large or is_heavy)
        rows = () if mode == "vector" else scope.rows_for(version, "lexical")
        requests: dict[ChannelType, ChannelRequest] = {
            "lexical": ChannelRequest(version, query, is_batched, is_heavy, rows=rows)
        }
        if model_id:
            rows = scope.rows_for(version := scope.vector_index(family, model_id, fields), "vector")
            requests["vector"] = ChannelRequest(version, query, is_batched, is_heavy, vector, rows=rows)
        return Prepared(plan, requests)

    async def complete(self, prepared: Prepared, results: list[ChannelResult], started: float) -> Retrieval:
        """Given the channels' first answers."""
        plan, lexical = prepared.plan, prepared.requests["lexical"]
        query = lexical.query
        rankings = {name: ranking for result in results for name, ranking in result.rankings.items()}
        degraded = tuple(reason for result in results for reason in result.degraded)
        if UNCOVERED_RECORDS in degraded and plan.mode != "vector":  # their words have found them
            degraded = tuple(reason for reason in degraded if reason != UNCOVERED_RECORDS)
        if plan.mode != "text" and "vector" not in prepared.requests:
            silent = Ranking(report=ChannelReport(0, 0, (), None))
            rankings |= {channel.name: silent for channel in plan.family.channels_of("vector")}
            degraded += (UNCOVERED_SCRIPT,)
        # Two fusion methods need a second call, about the candidates of all channels together.
        lacks_scores = query.distribution_ids == OWN_CANDIDATES and query.wants_distribution
        if plan.weights.get(POOL_BM25):
            ids = _union({name: ranking for name, ranking in rankings.items() if plan.weights[name]})
            pooled = query._replace(pool=Pool(ids, plan.params.k1, plan.params.b))
            results += await self._ask(("lexical",), [lexical._replace(query=pooled, rows=())])
            rankings |= results[-1].rankings
        listing = {name: ranking for name, ranking in rankings.items() if ranking.distribution}
        if lacks_scores and len(listing) > 1 and (ids := _union(listing)):
            listed = query._replace(distribution_ids=ids)
            vector = next(filter(None, (result.query_vector for result in results)), None)
            asked = [
                request._replace(query=listed, query_vector=vector, rows=())
                for request in prepared.for_the_mode()
            ]
            again = await self._ask(prepared.types, asked)
            for name, second in (pair for result in again for pair in result.rankings.items()):
                rankings[name] = _with_distribution_of(second, rankings[name], ids)
            results += again
        return Retrieval(plan, rankings, degraded, time.perf_counter() - started, results)

    async def _ask(
        self, types: tuple[ChannelType, ...], requests: list[ChannelRequest]
    ) -> list[ChannelResult]:
        """Sends a request to each type of channel: in a batch, and alone where that fails."""
        results: Sequence[ChannelResult | Exception] = [RetryAlone()] * len(requests)  # none is sent yet
        if requests and requests[0].is_batched:
            results = await self._queues[types].submit(requests)
        if any(isinstance(result, RetryAlone) for result in results):
            results = await asyncio.gather(*map(self._retry_alone, types, requests, results))
        return checked(results)

    async def _retry_alone(
        self, type_: str, request: ChannelRequest, result: ChannelResult | Exception
    ) -> ChannelResult | Exception:
        if not isinstance(result, RetryAlone):
            return result
        rows = () if request.is_batched else request.rows  # its load has them
        vector = result.query_vector or request.query_vector
        alone = request._replace(is_batched=False, query_vector=vector, rows=rows)
        return (await self.send(type_, [alone]))[0]

    async def _send_batch(
        self, types: Sequence[str], batch: list[list[ChannelRequest]]
    ) -> list[tuple[ChannelResult | Exception, ...]]:
        """Each search of the batch has a request for each type of channel, and gets a result from each."""
        results_by_type = await asyncio.gather(*map(self.send, types, zip(*batch, strict=True)))
        return list(zip(*results_by_type, strict=True))

    async def send(self, type_: str, requests: Sequence[ChannelRequest]) -> list[ChannelResult | Exception]:
        try:
            return await self._channels[type_].search(list(requests))
        except Exception as error:
            return [error] * len(requests)


def checked(results: Sequence[ChannelResult | Exception]) -> list[ChannelResult]:
    for result in results:
        if isinstance(result, Exception):
            raise result
    return cast(list[ChannelResult], list(results))


def _union(rankings: Rankings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(id_ for ranking in rankings.values() for id_ in ranking.artifact_ids))


def _with_distribution_of(second: Ranking, first: Ranking, ids: tuple[str, ...]) -> Ranking:
    """The first call's ranking, with the second call's scores of all of `ids`."""
    listed, own = second.distribution, first.distribution
    assert listed is not None and own is not None
    positions = np.array(list(map(ids.index, first.artifact_ids)), np.intp)
    moments = listed._replace(mean=own.mean, deviation=own.deviation, size=own.size, best=own.best)
    return first._replace(distribution=moments._replace(positions=positions))


def _no_model_error(family: Family, mode: Mode, why: str) -> ScopefuseError:
    """PowerContext's API words this refusal differently for the two families that have vectors."""
    reason = f"{mode!r} needs vectors, but {why}"
    if family is ATOMIC:
        return ScopefuseError("artifact_search_not_supported", f"mode: {reason}", {"field": "mode"})
    return invalid(["mode"], reason)
