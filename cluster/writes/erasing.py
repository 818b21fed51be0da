"""The edits that erase. What they erase is gone from every answer at once, and from the disk after a purge."""

from cluster.store import scope_hash
from cluster.writes.draft import Draft
from schemas.storage.tombstones import WHOLE_SCOPE, Tombstone, pseudonym


def erase_artifact(family: str, artifact_id: str, draft: Draft) -> Tombstone:
    head, floor = draft.require_head(family, artifact_id), draft.floor(family, artifact_id)
    draft.tombstone = _of_the_scope(draft)._replace(
        family=family,
        artifact=pseudonym(artifact_id),
        revision=max(head.revision, floor.revision),
        generation=max(head.state_version, floor.generation),
    )
    draft.erased = family, artifact_id
    return draft.tombstone


def erase_scope(draft: Draft) -> Tombstone:
    draft.tombstone = _of_the_scope(draft)
    draft.record, draft.erased = None, WHOLE_SCOPE
    return draft.tombstone


def _of_the_scope(draft: Draft) -> Tombstone:
    incarnation = draft.require_scope().incarnation
    return Tombstone(pseudonym(draft.scope_id), scope_hash(draft.scope_id), draft.seq, incarnation)
