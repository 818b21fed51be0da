"""Retrieving from several scopes at once, for one ranking."""

import time

from cluster.channels.base import ChannelRequest
from cluster.concurrency.gathering import gather_or_cancel
from cluster.concurrency.threads import COMPUTING
from cluster.search.retriever import TEXT_FALLBACK, PinnedScope, Prepared, Retriever, checked
from retrieval.merging import merged, pooled_statistics
from retrieval.pipeline import Retrieval
from retrieval.ranking import ChannelResult
from schemas.api.search import SearchRequest
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC, ChannelType

# More would hold up an event loop.
LIGHT_SCOPES, LIGHT_CANDIDATES = 4, 500


async def retrieve_together(
    retriever: Retriever, scopes: list[PinnedScope], request: SearchRequest, profile: str, why_scope: int
) -> Retrieval:
    """Without a mode, text stands in for all their vectors while any model is down."""
    try:
        return await _retrieve(retriever, scopes, request, profile, why_scope)
    except ScopefuseError as error:
        if error.status != 503 or request.mode:
            raise
    retrieval = await _retrieve(
        retriever, scopes, request.model_copy(update={"mode": "text"}), profile, why_scope
    )
    return retrieval._replace(degraded=(TEXT_FALLBACK,))


async def _retrieve(
    retriever: Retriever, scopes: list[PinnedScope], request: SearchRequest, profile: str, why_scope: int
) -> Retrieval:
    """With one call to each type of channel, so that the query is embedded once."""
    started, prepared, lacking = time.perf_counter(), list[Prepared](), list[str]()
    for scope in scopes:
        mode, degraded = await retriever.mode_for(scope, ATOMIC, request, may_fall_back=True)
        plan, requests = await retriever.prepare(scope, ATOMIC, request, profile, mode)
        prepared.append(
            Prepared(plan, {type_: _comparable(own, len(scopes)) for type_, own in requests.items()})
        )
        lacking += degraded

    async def ask(type_: ChannelType) -> dict[int, ChannelResult]:
        asked = {n: own.requests[type_] for n, own in enumerate(prepared) if type_ in own.types}
        if not asked:
            return {}
        if type_ == "vector":
            return dict(zip(asked, checked(await retriever.send(type_, [*asked.values()])), strict=True))
        results = await _ask_lexical(retriever, [*asked.values()])
        for own in prepared:  # for a second call
            own.requests[type_] = own.requests[type_].with_statistics(results[0].statistics)
        return dict(enumerate(results))

    answers = await gather_or_cancel([ask("lexical"), ask("vector")])
    retrievals = await gather_or_cancel(
        retriever.complete(own, [answer[number] for answer in answers if number in answer], started)
        for number, own in enumerate(prepared)
    )
    retrievals[0] = retrievals[0]._replace(degraded=(*retrievals[0].degraded, *lacking))
    is_heavy = (
        sum(len(ranking.scores) for own in retrievals for ranking in own.rankings.values()) > LIGHT_CANDIDATES
    )
    models = [scope.record.model for scope in scopes]
    return await COMPUTING.run_if(is_heavy, scopes[0].scope_id, merged, retrievals, models, why_scope)


def _comparable(request: ChannelRequest, scope_count: int) -> ChannelRequest:
    """Each scope has a centre of its own, so centred cosines would not compare."""
    query = request.query._replace(centred=False, wants_distribution=True)
    return request._replace(
        query=query, is_batched=False, is_heavy=request.is_heavy or scope_count > LIGHT_SCOPES
    )


async def _ask_lexical(retriever: Retriever, requests: list[ChannelRequest]) -> list[ChannelResult]:
    """A replica that has all the scopes pools their statistics itself. Otherwise that is done here."""
    group = tuple(request.version.key.scope_id for request in requests)
    results = checked(
        await retriever.send("lexical", [each._replace(pooled_with=group) for each in requests])
    )
    if results[0].rankings:
        return results
    statistics = pooled_statistics(results)
    return checked(await retriever.send("lexical", [each.with_statistics(statistics) for each in requests]))
