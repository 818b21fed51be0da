"""Retrieving from several scopes at once, for one ranking."""

import asyncio

from cluster.concurrency.gathering import gather_or_cancel
from cluster.concurrency.threads import COMPUTING
from cluster.search.retriever import PinnedScope, Retriever, SharedInputs
from retrieval.merging import merged, pooled_statistics
from retrieval.pipeline import Retrieval
from schemas.api.search import SearchRequest
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC
from schemas.storage.records import GIVEN_VECTORS

MANY_CANDIDATES = 400  # merging more would hold up the event loop


async def retrieve_together(
    retriever: Retriever, scopes: list[PinnedScope], request: SearchRequest, profile: str, why_scope: int
) -> Retrieval:
    """First the scopes' statistics are pooled while each model embeds the query, once. Then all are searched."""

    models = retriever.models

    async def statistics() -> SharedInputs:
        if request.mode == "vector":
            return SharedInputs()
        each = await gather_or_cancel(
            retriever.statistics(scope, ATOMIC, request, profile) for scope in scopes
        )
        return SharedInputs(pooled_statistics(each))

    async def embeddings() -> dict[str, bytes | ScopefuseError]:
        if request.mode == "text" or not request.query:
            return {}
        served = [await models.for_scope(s.record) for s in scopes if s.record.model != GIVEN_VECTORS]
        ids = list({model.id for model in served if model})
        return dict(zip(ids, await gather_or_cancel(map(embedding, ids)), strict=True))

    async def embedding(model_id: str) -> bytes | ScopefuseError:
        try:
            return (await models.embedding.embed_query(model_id, request.query, scopes[0].scope_id)).tobytes()
        except ScopefuseError as error:  # its scopes may do with text
            return error

    shared, vectors = await asyncio.gather(statistics(), embeddings(), return_exceptions=True)
    if isinstance(shared, BaseException):
        raise shared
    if isinstance(vectors, dict):
        shared = shared._replace(vectors=vectors)
    elif not isinstance(vectors, ScopefuseError):  # which each scope then meets for itself
        raise vectors
    each = await gather_or_cancel(
        retriever.retrieve_as_asked(scope, ATOMIC, request, profile, True, shared) for scope in scopes
    )
    is_heavy = sum(len(ranking.scores) for own in each for ranking in own.rankings.values()) > MANY_CANDIDATES
    scopes_models = [scope.record.model for scope in scopes]
    return await COMPUTING.run_if(is_heavy, scopes[0].scope_id, merged, each, scopes_models, why_scope)
