"""One search from start to end: pin the scope, ask the channels, fuse, fetch and rerank."""

import asyncio
import functools
from collections.abc import Iterator
from typing import NamedTuple

from cluster.catalog import Catalog, Catalogs
from cluster.channels import Channels, Question
from cluster.coalescer import Coalescer
from cluster.heads import Head
from cluster.models import Models
from cluster.rerankers.base import Reranker
from cluster.warm import Source
from retrieval.pipeline import Candidate, best_candidates, reranked_order
from retrieval.plan import Plan, asks_for_vectors, can_do_without_vectors, plan_search
from retrieval.ranking import Findings, Ranking
from schemas.errors import ScopefuseError, invalid
from schemas.families import ATOMIC, TYPES_BY_MODE, Channel, Family, Mode
from schemas.search import SearchRequest
from schemas.settings import Weights

# While one call is being worked on, the next is already on its way.
CALLS_IN_FLIGHT = 2
TEXT_FALLBACK = "text-fallback"


class Hit(NamedTuple):
    head: Head
    candidate: Candidate


class Answer(NamedTuple):
    plan: Plan
    hits: list[Hit]
    rankings: dict[str, Ranking]
    went_without: tuple[str, ...]

    def matches(self, family: Family, hit: Hit) -> Iterator[tuple[Channel, Ranking, int]]:
        """Each channel that admitted the hit, with its ranking and the hit's position there."""
        for channel in family.channels:
            ranking = self.rankings.get(channel.name)
            if ranking and hit.candidate.artifact_id in ranking.artifact_ids:
                yield channel, ranking, ranking.artifact_ids.index(hit.candidate.artifact_id)

    def deciding_parts(self, family: Family, hit: Hit) -> dict[str, int]:
        """The channels that gave the hit its score, each with the passage that it matched."""
        matches = self.matches(family, hit)
        return {c.name: ranking.parts[place] for c, ranking, place in matches if self.plan.weights[c.name]}


class Searcher:
    def __init__(
        self,
        catalogs: Catalogs,
        lexical: Channels,
        vector: Channels,
        models: Models,
        reranker: Reranker | None,
        weights: Weights,
    ) -> None:
        self._catalogs = catalogs
        self._models = models
        self._reranker = reranker
        self._weights = weights
        # A queue per mode, not per channel: the quick lexical channel then gets groups as large as the model's.
        by_type = {"lexical": lexical, "vector": vector}
        self._queues = {
            mode: Coalescer(functools.partial(_ask, [by_type[type_] for type_ in types]), CALLS_IN_FLIGHT)
            for mode, types in TYPES_BY_MODE.items()
        }

    async def search(
        self, scope_id: str, family: Family, request: SearchRequest, auto: bool = False
    ) -> Answer:
        """With `auto`, a request without a mode is hybrid while a model answers, and text otherwise."""
        catalog = await self._catalogs.existing(scope_id)
        if request.mode is None and (auto or family.prefers_hybrid):
            plan, found = await self._retrieve_in_best_mode(scope_id, catalog, family, request, auto)
        else:
            plan, found = await self._retrieve(scope_id, catalog, family, request, request.mode or "text")

        reranker = self._reranker if family.is_reranked else None
        candidates = best_candidates(plan, found.rankings, plan.rerank_pool if reranker else plan.limit)
        hits = await self._fetch(scope_id, catalog, family, candidates)
        if reranker and hits:
            scores = await reranker.score(
                request.query, [hit.head.artifact().content["text"] for hit in hits]
            )
            hits = [hits[place] for place in reranked_order(scores)[: plan.limit]]
        return Answer(plan, hits, found.rankings, found.went_without)

    async def _retrieve_in_best_mode(
        self, scope_id: str, catalog: Catalog, family: Family, request: SearchRequest, auto: bool
    ) -> tuple[Plan, Findings]:
        retrieve = functools.partial(self._retrieve, scope_id, catalog, family, request)
        try:
            hybrid = asks_for_vectors(family, request) or await self._models.listed()
            return await retrieve("hybrid" if hybrid else "text")
        except ScopefuseError as error:
            if error.status != 503 or not (auto or can_do_without_vectors(family, request, self._weights)):
                raise
        plan, found = await retrieve("text")
        return plan, found._replace(went_without=(TEXT_FALLBACK,))

    async def _retrieve(
        self, scope_id: str, catalog: Catalog, family: Family, request: SearchRequest, mode: Mode
    ) -> tuple[Plan, Findings]:
        seq, record = catalog.pin()
        plan = plan_search(family, request, mode, self._weights, record.analyzer)
        sources = {"lexical": Source(scope_id, record.incarnation, family.name, record.analyzer)}
        if mode != "text":
            model = await self._models.for_scope(record)
            if model is None:
                raise _without_vectors(family, mode, await self._models.why_none_for(record))
            sources["vector"] = Source(scope_id, record.incarnation, family.name, model.id, record.width or 0)

        questions = [Question(sources[type_], seq, plan.lookup) for type_ in TYPES_BY_MODE[mode]]
        rankings: dict[str, Ranking] = {}
        went_without: tuple[str, ...] = ()
        for found in await self._queues[mode].submit(questions):
            if isinstance(found, Exception):
                raise found
            rankings |= found.rankings
            went_without += found.went_without
        return plan, Findings(rankings, went_without)

    async def _fetch(
        self, scope_id: str, catalog: Catalog, family: Family, candidates: list[Candidate]
    ) -> list[Hit]:
        """Each candidate as it was ranked, unless its artifact has since left search."""
        heads = catalog.heads(family.name)
        hits = [
            Hit(head, found) for found in candidates if (head := heads[found.artifact_id]).listing().eligible
        ]
        if replaced := [
            (found.artifact_id, found.revision)
            for head, found in hits
            if head.listing().revision != found.revision
        ]:
            history = await asyncio.to_thread(self._catalogs.history, scope_id, family.name, replaced)
            hits = [
                Hit(history.get((found.artifact_id, found.revision), head), found) for head, found in hits
            ]
        return hits


def _without_vectors(family: Family, mode: Mode, why: str) -> ScopefuseError:
    """The contract words this refusal differently for the two families."""
    reason = f"{mode!r} needs vectors, but {why}"
    if family is ATOMIC:
        return ScopefuseError("artifact_search_not_supported", f"mode: {reason}", {"field": "mode"})
    return invalid(["mode"], reason)


async def _ask(
    channels: list[Channels], group: list[list[Question]]
) -> list[tuple[Findings | Exception, ...]]:
    """Each search of the group has a question for each of the channels, and gets an outcome from each."""

    async def ask(channel: Channels, questions: tuple[Question, ...]) -> list[Findings | Exception]:
        try:
            return await channel.search(list(questions))
        except Exception as error:
            return [error] * len(questions)

    outcomes = await asyncio.gather(*map(ask, channels, zip(*group, strict=True)))
    return list(zip(*outcomes, strict=True))
