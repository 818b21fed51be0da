"""The edits that take an artifact out of search, or bring it back."""

import dataclasses

from cluster.writes.draft import Draft
from schemas.api.atomic_memories import StateSeen
from schemas.api.skills import SkillLifecycleChange
from schemas.errors import ScopefuseError, invalid
from schemas.families import ATOMIC, SKILL
from schemas.storage.records import ACTIVE, DEPRECATED, FORGOTTEN, RETIRED, Artifact


def forget(seen: StateSeen, draft: Draft) -> tuple[Artifact, bool]:
    """The memory, and whether this changed it."""
    head = draft.require_head(ATOMIC.name, seen.artifact.artifact_id)
    if head.revision != seen.artifact.revision:
        raise ScopefuseError("revision_conflict", f"the memory is at revision {head.revision}")
    if head.state_version != seen.state_version:
        raise ScopefuseError("atomic_memory_changed", f"the memory's state_version is {head.state_version}")
    if head.state == FORGOTTEN:
        return head, False
    return draft.amend(head, state=FORGOTTEN, state_version=head.state_version + 1), True


def restore(artifact_id: str, original: Artifact | None, draft: Draft) -> tuple[Artifact, bool]:
    """Make the memory active with the original's content, by default its head's. Also, whether that changed it."""
    head = draft.require_head(ATOMIC.name, artifact_id)
    if head.state == ACTIVE and original is None:
        return head, False
    original = original or head
    restored = draft.add_revision(
        ATOMIC.name,
        artifact_id,
        original.content,
        parents=list(dict.fromkeys([head.revision, original.revision])),
        layers=original.layers,
        state=ACTIVE,
        state_version=head.state_version + (head.state != ACTIVE),
    )
    return restored, True


def govern_skill(change: SkillLifecycleChange, draft: Draft) -> Artifact:
    head = draft.require_head(SKILL.name, change.artifact_id)
    if head.state == RETIRED and change.lifecycle_state != RETIRED:
        raise invalid_transition("lifecycle_state", "a retired skill stays retired")
    if head.state_version != change.expected_generation:
        raise ScopefuseError("generation_conflict", f"the skill's generation is {head.state_version}")
    if (replacement := change.replacement_artifact_id) is not None:
        if replacement == head.artifact_id:
            raise invalid_transition("replacement_artifact_id", "must name another skill")
        if draft.require_head(SKILL.name, replacement).state == RETIRED:
            raise invalid_transition("replacement_artifact_id", "names a retired skill")
        if change.lifecycle_state != DEPRECATED:
            raise invalid(["replacement_artifact_id"], "only a deprecated skill has a replacement")
    changed = dataclasses.replace(
        head,
        state=change.lifecycle_state,
        state_version=max(head.state_version, draft.floor(SKILL.name, head.artifact_id).generation) + 1,
        replacement_artifact_id=replacement,
    )
    return draft.put(changed)


def invalid_transition(field: str, reason: str) -> ScopefuseError:
    return ScopefuseError("invalid_lifecycle", f"{field}: {reason}", {"field": field, "reason": reason})
