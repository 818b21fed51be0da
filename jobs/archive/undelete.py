"""Bringing erased artifacts back into a scope that still exists."""

import asyncio
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Collection

from cluster.engine import Engine
from cluster.writes.draft import Draft
from cluster.writes.inheritance import vector_keys
from jobs.archive.lines import LINE, ArtifactLine
from jobs.archive.reading import Export
from jobs.runtime.job import Job
from jobs.runtime.packing import batched
from schemas.fields import clock
from schemas.storage.records import GIVEN_VECTORS, Artifact

ARTIFACTS_AT_ONCE = 100


def bring_back(job: Job, export: Export, scope_id: str, subjects: Collection[tuple[str, str]]) -> int:
    """As new writes, since the scope's analyzer or model may have changed. Returns how many came back."""
    histories: defaultdict[tuple[str, str], dict[int, Artifact]] = defaultdict(dict)
    given: dict[str, bytes] = {}
    for subject, raw in export.entries(scope_id):
        if subject in subjects and isinstance(line := LINE.validate_json(raw), ArtifactLine):
            histories[subject][line.record.revision] = line.record
            if line.model == GIVEN_VECTORS:  # which no model could make again
                given.update(zip(vector_keys(line.record, line.model), line.vectors or (), strict=False))
    store = job.store
    models = (r.model for _, records in store.records_by_table([scope_id]) for r in records.values())
    embed = any(model not in (None, GIVEN_VECTORS) for model in models)
    engine = job.driver.kept(("engine", embed), lambda: Engine.in_process(job.settings, store, embed))

    async def write(revisions: list[Artifact]) -> bool:
        for previous, revision in zip([None, *revisions], revisions, strict=False):
            edit = functools.partial(_put, previous, revision, given)
            was_put = await engine.writer.write(scope_id, edit, embed=embed and revision is revisions[-1])
        return was_put

    async def write_all(share: list[list[Artifact]]) -> int:
        return sum(await asyncio.gather(*map(write, share)))

    shares = batched(filter(None, map(_unexpired, histories.values())), ARTIFACTS_AT_ONCE)
    return sum(job.driver.wait_for(write_all(share)) for share in shares)


def _unexpired(history: dict[int, Artifact]) -> list[Artifact]:
    """An earlier revision whose expiry has passed would be erased before the next could follow it."""
    revisions = [revision for revision in history.values() if revision.expiry > clock()]
    return revisions if revisions and revisions[-1].revision == max(history) else []


def _put(previous: Artifact | None, revision: Artifact, given: dict[str, bytes], draft: Draft) -> bool:
    """Only on its predecessor: a stopped run is taken up, and an id that has been taken again is left alone."""
    draft.require_scope()
    head = draft.stored_head(revision.family, revision.artifact_id)
    if head and previous and previous.memory is None:  # of format 1, whose facts a reader adds
        head = dataclasses.replace(head, memory=None)
    if is_next := head == previous:
        draft.vectors |= {key: given[key] for key in vector_keys(revision, GIVEN_VECTORS) if key in given}
        draft.put(revision)
    return is_next
