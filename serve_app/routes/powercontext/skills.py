"""The dedicated routes of skills."""

import functools
from collections.abc import Iterator
from itertools import chain, islice

from fastapi import APIRouter, Response

from cluster.catalog import listing
from cluster.catalog.catalog import Catalog
from cluster.concurrency.threads import COMPUTING
from cluster.writes import lifecycle
from schemas.api.search import SearchRequest
from schemas.api.skills import Governance, Library, LibraryQuery, SkillLifecycleChange
from schemas.families import SKILL
from schemas.json import Json
from schemas.settings.profiles import CLASSIC
from schemas.storage.records import ACTIVE, DEPRECATED, Artifact
from serve_app.http.openapi import refuses
from serve_app.http.responses import json_response, list_response
from serve_app.routes.dependencies import Route, TheEngine, needs
from serve_app.routes.powercontext.views import named_sources

router = APIRouter(route_class=Route, tags=["skills"])


@router.post("/v1/skill/library", response_model=Library, openapi_extra=needs("read"))
async def list_managed_skills(request: LibraryQuery, engine: TheEngine) -> Response:
    """The active skills, by id or as the query ranks them; then, if asked, deprecated ones that hold the query."""
    catalog = await engine.catalogs.existing(request.scope_id)
    if not request.query:
        skills = _in_state(catalog, ACTIVE)
    else:
        search = SearchRequest(query=request.query, limit=request.limit, profile=CLASSIC)
        outcome = await engine.searcher.search(request.scope_id, SKILL, search, may_log=False)
        skills = (hit.head.artifact() for hit in outcome.hits)
    if request.include_deprecated:
        phrase = (request.query or "").casefold()
        skills = chain(skills, (skill for skill in _in_state(catalog, DEPRECATED) if _holds(skill, phrase)))
    entries = map(_entry, islice(skills, request.limit))
    return await COMPUTING.run(request.scope_id, list_response, "skills", entries)


@router.post(
    "/v1/skill/lifecycle",
    response_model=Governance,
    responses=refuses("generation_conflict"),
    openapi_extra=needs("write"),
)
async def update_skill_lifecycle(request: SkillLifecycleChange, engine: TheEngine) -> Response:
    """Deprecate, reactivate or retire a skill. Only active skills are searched, and retiring is final."""
    edit = functools.partial(lifecycle.govern_skill, request)
    return json_response(_governance(await engine.writer.write(request.scope_id, edit)))


def _in_state(catalog: Catalog, state: str) -> Iterator[Artifact]:
    yield from (skill for _, skill in listing.by_id(catalog, SKILL.name) if skill.state == state)


def _holds(skill: Artifact, phrase: str) -> bool:
    texts = [skill.content[key] for key in ("name", "description", "instructions")]
    return any(phrase in text.casefold() for text in (*texts, *skill.content["metadata"].values()))


def _governance(skill: Artifact) -> Json:
    return {
        "artifact": skill.ref(),
        "lifecycle_state": skill.state,
        "replacement_artifact_id": skill.replacement_artifact_id,
        "governance_generation": skill.state_version,
    }


def _entry(skill: Artifact) -> Json:
    return {
        "artifact": skill.ref(),
        "content": skill.content,
        "source_refs": named_sources(skill),
        "artifact_refs": skill.lineage()["artifacts"],
        "governance": _governance(skill),
    }
