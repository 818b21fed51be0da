"""Copying another server's scopes into the store, with their ids, history, tags and states."""

import asyncio
import dataclasses
import functools
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

from pydantic import TypeAdapter, ValidationError

from cluster.engine import Engine
from cluster.store import Store
from cluster.writes.draft import Draft
from jobs.job import Job
from jobs.packing import packed
from schemas.errors import ScopefuseError, invalid, invalid_from
from schemas.families import FAMILIES
from schemas.fields import ArtifactId, ScopeId, Tags
from schemas.records import RETIRED, Artifact
from schemas.scopes import ScopeDescription

ARTIFACTS_AT_ONCE = 100
NAMES = TypeAdapter(tuple[ScopeId, ArtifactId, Tags])


class Original(NamedTuple):
    artifact_id: str
    revision: int


class Origin(Protocol):
    async def scopes(self) -> dict[str, ScopeDescription]: ...

    async def heads(self, scope_id: str, family: str, known_ids: Collection[str]) -> list[Original]:
        """Those that it lists, and those of the known ones that it has but no longer lists."""

    async def revisions(self, scope_id: str, family: str, head: Original, first: int) -> list[Artifact]:
        """From that number on, each with the tags and the state that the artifact has now."""

    async def left_out(self, scope_id: str) -> Counter[str]:
        """The artifacts of the families that scopefuse lacks."""


def migrate(job: Job, origin: Origin, only: Collection[str], embed: bool) -> dict[str, Any]:
    job.begin("Listing scopes", None)
    scopes = job.tools.wait_for(origin.scopes())
    for missing in set(only) - scopes.keys():
        raise ScopefuseError("scope_not_found", f"that server has no scope {missing!r}")
    Store(job.settings.data, create_with_shards=job.settings.shards)
    copier = _Copier(job, origin, Engine.in_process(job.settings, job.tools.store, with_models=embed))
    job.begin("Copying artifacts", None)
    job.report_to_store()
    left_out: Counter[str] = Counter()
    for scope_id in only or scopes:
        job.tools.wait_for(copier.copy_scope(scope_id, scopes[scope_id]))
        left_out += job.tools.wait_for(origin.left_out(scope_id))
    return {"scopes": len(only or scopes), **copier.tally, "left_out": left_out}


class _Copier:
    def __init__(self, job: Job, origin: Origin, engine: Engine) -> None:
        self._job, self._origin, self._engine = job, origin, engine
        self.tally = Counter(artifacts=0, revisions_added=0)

    async def copy_scope(self, scope_id: str, description: ScopeDescription) -> None:
        def create(draft: Draft) -> None:
            if draft.record is None:
                draft.create_scope(description)

        await self._engine.writer.write(scope_id, create)
        for family in FAMILIES:
            known_ids = list((await self._engine.catalogs.existing(scope_id)).heads.ids(family))
            heads = await self._origin.heads(scope_id, family, known_ids)
            for share in packed(((head, 1, 0) for head in heads), ARTIFACTS_AT_ONCE, 0):
                # Side by side, so that their writes share commits.
                await asyncio.gather(*(self._copy_or_report(scope_id, family, head) for head in share))

    async def _copy_or_report(self, scope_id: str, family: str, head: Original) -> None:
        try:
            await self._copy(scope_id, family, head)
            self.tally["artifacts"] += 1
        except ScopefuseError as error:
            if error.status in (401, 429, 503):  # no fault of this artifact
                raise
            self._job.fail(str(error), scope=scope_id, family=family, id=head.artifact_id)
        self._job.advance(1)

    async def _copy(self, scope_id: str, family: str, original: Original) -> None:
        catalog = await self._engine.catalogs.existing(scope_id)
        known = (await catalog.fetch(family, [original.artifact_id])).get(original.artifact_id)
        have = known.artifact().revision if known else 0
        revisions = await self._origin.revisions(
            scope_id, family, original, max(1, min(have, original.revision))
        )
        for revision in revisions:
            _check(scope_id, revision)
        for revision in revisions:
            edit = functools.partial(_put, revision)
            is_new = await self._engine.writer.write(scope_id, edit, embed=revision is revisions[-1])
            self.tally["revisions_added"] += is_new


def _check(scope_id: str, artifact: Artifact) -> None:
    """The content is then stored as it came, so that its digest stays the same."""
    try:
        NAMES.validate_python((scope_id, artifact.artifact_id, artifact.tags))
        FAMILIES[artifact.family].content.model_validate(
            {k: v for k, v in artifact.content.items() if k != "creation"}
        )
    except ValidationError as error:
        raise invalid([], f"revision {artifact.revision}: {invalid_from(error.errors())}") from None


def _put(revision: Artifact, draft: Draft) -> bool:
    """Whether it was new. Of what has been done to an artifact here, only its tags are overwritten."""
    head = draft.head(revision.family, revision.artifact_id)
    if head is None and revision.revision == 1:
        draft.put(revision)
        return True
    if head and head.revision == revision.revision - 1:
        draft.put(dataclasses.replace(revision, context=head.context, **_later_state(head, revision)))
        return True
    if head is None or (head.revision, head.source_id) != (revision.revision, revision.source_id):
        raise ScopefuseError(
            "revision_conflict", "it has been changed here since it was copied, and is left as it is"
        )
    newer = dataclasses.replace(head, tags=revision.tags, **_later_state(head, revision))
    if newer != head:
        draft.put(newer)
    return False


def _later_state(here: Artifact, there: Artifact) -> dict[str, Any]:
    """That of the side which has changed it more often. Retiring is final, on either side."""
    later = max(there, here, key=lambda side: (side.state == RETIRED, side.state_version))
    # A retired skill's count cannot be read there, and ours must not run backwards.
    version = max(later.state_version, here.state_version + (later.state != here.state))
    return {
        "state": later.state,
        "state_version": version,
        "replacement_artifact_id": later.replacement_artifact_id,
    }
