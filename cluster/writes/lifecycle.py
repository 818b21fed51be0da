"""The edits that take an artifact out of search, or bring it back."""

import dataclasses

from cluster.writes.draft import Draft
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC, SKILL
from schemas.memories import StateSeen
from schemas.records import ACTIVE, DEPRECATED, FORGOTTEN, RETIRED, Artifact
from schemas.skills import SkillLifecycleChange


def forget(seen: StateSeen, draft: Draft) -> tuple[Artifact, bool]:
    """The memory, and whether this changed it."""
    head = draft.require_head(ATOMIC.name, seen.artifact.artifact_id)
    if head.revision != seen.artifact.revision:
        raise ScopefuseError("revision_conflict", f"the memory is at revision {head.revision}")
    if head.state_version != seen.state_version:
        raise ScopefuseError("atomic_memory_changed", f"the memory's state_version is {head.state_version}")
    if head.state == FORGOTTEN:
        return head, False
    return draft.put(dataclasses.replace(head, state=FORGOTTEN, state_version=head.state_version + 1)), True


def restore(artifact_id: str, original: Artifact | None, draft: Draft) -> Artifact | None:
    """Make the memory active with the original's content, by default its head's. None if it is so already."""
    head = draft.require_head(ATOMIC.name, artifact_id)
    if head.state == ACTIVE and original is None:
        return None
    original = original or head
    return draft.add_revision(
        ATOMIC.name,
        artifact_id,
        original.content,
        parents=list(dict.fromkeys([head.revision, original.revision])),
        restored_from_revision=original.revision,
        state=ACTIVE,
        state_version=head.state_version + (head.state != ACTIVE),
    )


def govern_skill(change: SkillLifecycleChange, draft: Draft) -> Artifact:
    head = draft.require_head(SKILL.name, change.artifact_id)
    if head.state_version != change.expected_generation:
        raise ScopefuseError("generation_conflict", f"the skill's generation is {head.state_version}")
    if head.state == RETIRED and change.lifecycle_state != RETIRED:
        raise _impossible("lifecycle_state", "a retired skill stays retired")
    if (replacement := change.replacement_artifact_id) is not None:
        if change.lifecycle_state != DEPRECATED:
            raise _impossible("replacement_artifact_id", "only a deprecated skill has a replacement")
        if replacement == head.artifact_id or draft.head(SKILL.name, replacement) is None:
            raise _impossible("replacement_artifact_id", "must name another skill of the scope")
    changed = dataclasses.replace(
        head,
        state=change.lifecycle_state,
        state_version=head.state_version + 1,
        replacement_artifact_id=replacement,
    )
    return draft.put(changed)


def _impossible(field: str, reason: str) -> ScopefuseError:
    return ScopefuseError("invalid_lifecycle", f"{field}: {reason}", {"field": field, "reason": reason})
