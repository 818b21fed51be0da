"""One search from start to end: pin the scope, ask the channels, fuse, and fetch."""

import asyncio
from typing import NamedTuple

from cluster.catalog import Catalog, Catalogs
from cluster.channels import Channels, Question
from cluster.coalescer import Coalescer
from cluster.models import Models
from cluster.warm import Source
from retrieval.pipeline import Candidate, best_candidates
from retrieval.plan import Plan, plan_search
from retrieval.ranking import Findings, Ranking
from schemas.families import TYPES_BY_MODE, ChannelType, Family
from schemas.records import ACTIVE, Artifact
from schemas.search import SearchRequest
from schemas.settings import Weights

# While one call is being worked on, the next is already on its way.
CALLS_IN_FLIGHT = 2


class Hit(NamedTuple):
    artifact: Artifact
    candidate: Candidate


class Answer(NamedTuple):
    plan: Plan
    hits: list[Hit]
    rankings: dict[str, Ranking]
    went_without: list[str]


class Searcher:
    def __init__(
        self, catalogs: Catalogs, lexical: Channels, vector: Channels, models: Models, weights: Weights
    ) -> None:
        self._catalogs = catalogs
        self._models = models
        self._weights = weights
        self._calls: dict[ChannelType, Coalescer[Question, Findings]] = {
            "lexical": Coalescer(lexical.search, CALLS_IN_FLIGHT),
            "vector": Coalescer(vector.search, CALLS_IN_FLIGHT),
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

        types = TYPES_BY_MODE[plan.mode]
        calls = [self._calls[type_].submit(Question(sources[type_], seq, plan.lookup)) for type_ in types]
        findings = await asyncio.gather(*calls) if len(calls) > 1 else [await calls[0]]
        rankings = {name: ranking for found in findings for name, ranking in found.rankings.items()}
        went_without = [reason for found in findings for reason in found.went_without]

        candidates = best_candidates(plan, rankings, plan.limit)
        return Answer(plan, await self._fetch(scope_id, catalog, family, candidates), rankings, went_without)

    async def _fetch(
        self, scope_id: str, catalog: Catalog, family: Family, candidates: list[Candidate]
    ) -> list[Hit]:
        hits = []
        for candidate in candidates:
            artifact = catalog.head(family.name, candidate.artifact_id)
            if artifact is None or artifact.state != ACTIVE:
                continue
            if artifact.revision != candidate.revision:  # replaced since the search was pinned
                artifact = (await self._catalogs.history(scope_id, family.name, artifact.artifact_id))[
                    candidate.revision
                ]
            hits.append(Hit(artifact, candidate))
        return hits
