"""One search from start to end: pin the scope, ask the channels, fuse, and fetch."""

import asyncio
import functools
from collections.abc import Iterator
from typing import NamedTuple

from cluster.catalog import Catalog, Catalogs
from cluster.channels import Channels, Question
from cluster.coalescer import Coalescer
from cluster.heads import Head
from cluster.models import Models
from cluster.warm import Source
from retrieval.pipeline import Candidate, best_candidates
from retrieval.plan import Plan, plan_search
from retrieval.ranking import Findings, Ranking
from schemas.families import TYPES_BY_MODE, Channel, Family
from schemas.search import SearchRequest
from schemas.settings import Weights

# While one call is being worked on, the next is already on its way.
CALLS_IN_FLIGHT = 2


class Hit(NamedTuple):
    head: Head
    candidate: Candidate


class Answer(NamedTuple):
    plan: Plan
    hits: list[Hit]
    rankings: dict[str, Ranking]
    went_without: list[str]

    def matches(self, family: Family, hit: Hit) -> Iterator[tuple[Channel, Ranking, int]]:
        """Each channel that admitted the hit, with its ranking and the hit's position there."""
        for channel in family.channels:
            ranking = self.rankings.get(channel.name)
            if ranking and hit.candidate.artifact_id in ranking.artifact_ids:
                yield channel, ranking, ranking.artifact_ids.index(hit.candidate.artifact_id)


class Searcher:
    def __init__(
        self, catalogs: Catalogs, lexical: Channels, vector: Channels, models: Models, weights: Weights
    ) -> None:
        self._catalogs = catalogs
        self._models = models
        self._weights = weights
        # A queue per mode, not per channel: the quick lexical channel then gets groups as large as the model's.
        by_type = {"lexical": lexical, "vector": vector}
        self._queues = {
            mode: Coalescer(functools.partial(_ask, [by_type[type_] for type_ in types]), CALLS_IN_FLIGHT)
            for mode, types in TYPES_BY_MODE.items()
        }

    async def search(self, scope_id: str, family: Family, request: SearchRequest) -> Answer:
        catalog = await self._catalogs.existing(scope_id)
        seq, record = catalog.pin()
        sources = {"lexical": Source(scope_id, record.incarnation, family.name, record.analyzer)}
        no_vectors = None
        if request.mode in ("vector", "hybrid"):
            if model := await self._models.for_scope(record):
                sources["vector"] = Source(
                    scope_id, record.incarnation, family.name, model.id, record.width or 0
                )
            else:
                no_vectors = await self._models.why_none_for(record)
        plan = plan_search(family, request, self._weights, no_vectors)

        questions = [Question(sources[type_], seq, plan.lookup) for type_ in TYPES_BY_MODE[plan.mode]]
        rankings: dict[str, Ranking] = {}
        went_without: list[str] = []
        for found in await self._queues[plan.mode].submit(questions):
            if isinstance(found, Exception):
                raise found
            rankings |= found.rankings
            went_without += found.went_without

        candidates = best_candidates(plan, rankings, plan.limit)
        return Answer(plan, await self._fetch(scope_id, catalog, family, candidates), rankings, went_without)

    async def _fetch(
        self, scope_id: str, catalog: Catalog, family: Family, candidates: list[Candidate]
    ) -> list[Hit]:
        """Each candidate as it was ranked, unless its artifact has since left search."""
        heads = catalog.heads(family.name)
        hits = [
            Hit(head, found) for found in candidates if (head := heads[found.artifact_id]).listing().eligible
        ]
        if replaced := [
            found.artifact_id for head, found in hits if head.listing().revision != found.revision
        ]:
            history = await self._catalogs.history(scope_id, family.name, replaced)
            hits = [
                Hit(history.get((found.artifact_id, found.revision), head), found) for head, found in hits
            ]
        return hits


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
