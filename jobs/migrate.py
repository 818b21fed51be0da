"""Copying another server's scopes into the store, with their ids, history, tags and states."""

import asyncio
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

from pydantic import TypeAdapter, ValidationError

from cluster.catalog.history import entries_of
from cluster.engine import Engine
from cluster.maintenance.reconciler import reconcile
from cluster.store import Store
from cluster.writes.draft import Draft
from jobs.runtime.job import Job
from jobs.runtime.packing import batched
from schemas.api.scopes import ScopeDescription
from schemas.errors import ScopefuseError, invalid, invalid_from
from schemas.families import FAMILIES
from schemas.fields import ArtifactId, ScopeId, Tags
from schemas.storage.records import RETIRED, Artifact
from schemas.storage.tombstones import WHOLE_SCOPE

ARTIFACTS_AT_ONCE = 100
NAMES = TypeAdapter(tuple[ScopeId, ArtifactId, Tags])
ASPECTS: dict[str, Callable[[Artifact], object]] = {
    "tags": lambda artifact: artifact.tags,
    "state": lambda artifact: (artifact.state, artifact.replacement_artifact_id),
}
"""What changes without a new revision."""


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


def migrate(
    job: Job, origin: Origin, only: Collection[str], embed: bool, including_erased: bool = False
) -> dict[str, Any]:
    job.begin("Listing scopes", None)
    scopes = job.driver.wait_for(origin.scopes())
    for missing in set(only) - scopes.keys():
        raise ScopefuseError("scope_not_found", f"that server has no scope {missing!r}")
    Store(job.settings.data, create_with_shards=job.settings.shards)
    reconcile(job.store)
    engine = Engine.in_process(job.settings, job.store, with_models=embed)
    copier = _Copier(job, origin, engine, including_erased)
    job.begin("Copying artifacts", None)
    job.report_to_store()
    left_out: Counter[str] = Counter()
    for scope_id in only or scopes:
        if job.driver.wait_for(copier.copy_scope(scope_id, scopes[scope_id])):
            left_out += job.driver.wait_for(origin.left_out(scope_id))
    return {**copier.tally, "left_out": left_out}


class _Erased(Exception):
    pass


class _Copier:
    def __init__(self, job: Job, origin: Origin, engine: Engine, including_erased: bool) -> None:
        self._job, self._origin, self._engine = job, origin, engine
        self._including_erased = including_erased
        self.tally = Counter(
            scopes=0, artifacts=0, revisions_added=0, erased_scopes=0, erased_artifacts=0, changes_kept=0
        )

    async def copy_scope(self, scope_id: str, description: ScopeDescription) -> bool:
        """False if it has been erased."""
        erased = self._engine.catalogs.recent(scope_id).floors

        def create(draft: Draft) -> bool:
            if draft.record is None and (self._including_erased or not draft.floor(*WHOLE_SCOPE).wiped_at):
                draft.create_scope(description)
                if erased.last_wiped:  # it is that scope again, and so a later run goes on with it
                    draft.record = dataclasses.replace(draft.require_scope(), incarnation=erased.last_wiped)
            return draft.record is not None

        exists = await self._engine.writer.write(scope_id, create)
        self.tally["scopes" if exists else "erased_scopes"] += 1
        for family in FAMILIES if exists else ():
            known_ids = list((await self._engine.catalogs.existing(scope_id)).heads.ids(family))
            heads = await self._origin.heads(scope_id, family, known_ids)
            for share in batched(heads, ARTIFACTS_AT_ONCE):
                # Side by side, so that their writes share commits.
                await asyncio.gather(*(self._copy_or_report(scope_id, family, head) for head in share))
        return exists

    async def _copy_or_report(self, scope_id: str, family: str, head: Original) -> None:
        try:
            await self._copy(scope_id, family, head)
            self.tally["artifacts"] += 1
        except _Erased:
            self.tally["erased_artifacts"] += 1
        except ScopefuseError as error:
            if error.status in (401, 429, 503):  # no fault of this artifact
                raise
            self._job.fail(str(error), scope=scope_id, family=family, id=head.artifact_id)
        self._job.advance(1)

    async def _copy(self, scope_id: str, family: str, original: Original) -> None:
        catalog, id_ = await self._engine.catalogs.existing(scope_id), original.artifact_id
        known = (await catalog.fetch(family, [id_])).get(id_)
        seen = known.artifact() if known else None
        if seen is None and not self._including_erased and family in catalog.floors.unnamed.values():
            raise _Erased  # or it is new: a release that kept no tombstones has left no way to tell
        first = min(seen.revision, original.revision) if seen else 1
        revisions = await self._origin.revisions(scope_id, family, original, first)
        for revision in revisions:
            _check(scope_id, revision)
        kept = await self._changed_here(scope_id, seen, revisions[-1]) if seen else set()
        for revision in revisions:
            edit = functools.partial(self._put, revision, seen or revision, kept)
            is_new = await self._engine.writer.write(scope_id, edit, embed=revision is revisions[-1])
            self.tally["revisions_added"] += is_new

    async def _changed_here(self, scope_id: str, here: Artifact, there: Artifact) -> set[str]:
        """The aspects that someone else than `migrate` has changed, as far as they matter."""
        differing = {name for name, of in ASPECTS.items() if of(here) != of(there)}
        if not differing and not (here.state == RETIRED and there.revision > here.revision):
            return set()
        entries = await asyncio.to_thread(
            entries_of, self._engine.store, scope_id, here.family, here.artifact_id
        )
        copied: dict[str, object] = {}
        for (before, _), (after, is_migrated) in itertools.pairwise(entries):
            for name, of in ASPECTS.items():
                if before.revision == after.revision and not is_migrated and of(before) != of(after):
                    copied.setdefault(name, of(before))
        self.tally["changes_kept"] += not differing.isdisjoint(copied)
        for name in sorted(differing & copied.keys()):
            if ASPECTS[name](there) != copied[name]:
                subject = f"{here.family} {here.artifact_id!r} of scope {scope_id!r}"
                self._job.display.remark(
                    f"note: both sides changed the {name} of {subject}; this side's stay"
                )
        return set(copied)

    def _put(self, revision: Artifact, seen: Artifact, kept: set[str], draft: Draft) -> bool:
        """Whether it was new. `kept` holds for the head as it was `seen`."""
        head = draft.head(revision.family, revision.artifact_id)
        if head is None:
            floor = draft.floor(revision.family, revision.artifact_id)
            has_expired = draft.stored_head(revision.family, revision.artifact_id) is not None
            is_erased = floor.erased_at or floor.wiped_at or has_expired
            if revision.revision > 1 or (is_erased and not self._including_erased):
                raise _Erased
            draft.put(draft.with_facts(revision, None))
            return True
        is_new = head.revision == revision.revision - 1
        if not is_new and (head.revision, head.source_id) != (revision.revision, revision.source_id):
            raise ScopefuseError(
                "revision_conflict", "it has been changed here since it was copied, and is left as it is"
            )
        kept = kept | {name for name, of in ASPECTS.items() if of(head) not in (of(seen), of(revision))}
        if is_new and head.state == RETIRED and "state" in kept:
            raise ScopefuseError("invalid_lifecycle", "it has been retired here, and takes no new revision")
        tags = head.tags if "tags" in kept else revision.tags
        state = _state_after(head, head if "state" in kept or head.state == RETIRED else revision)
        newer = dataclasses.replace(revision if is_new else head, context=head.context, tags=tags, **state)
        if newer != head:
            draft.is_migration = True
            if is_new:
                draft.put(draft.with_facts(newer, head))
            else:
                draft.amend(newer)
        return is_new


def _check(scope_id: str, artifact: Artifact) -> None:
    """The content is then stored as it came, so that its digest stays the same."""
    try:
        NAMES.validate_python((scope_id, artifact.artifact_id, artifact.tags))
        FAMILIES[artifact.family].content.model_validate(
            {k: v for k, v in artifact.content.items() if k != "creation"}
        )
    except ValidationError as error:
        raise invalid([], f"revision {artifact.revision}: {invalid_from(error.errors())}") from None


def _state_after(head: Artifact, side: Artifact) -> dict[str, Any]:
    # A retired skill's count cannot be read there, and ours must not run backwards.
    has_changed = ASPECTS["state"](side) != ASPECTS["state"](head)
    return {
        "state": side.state,
        "state_version": max(side.state_version, head.state_version + has_changed),
        "replacement_artifact_id": side.replacement_artifact_id,
    }
