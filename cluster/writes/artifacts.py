"""The edits of one artifact of any family. Each checks its precondition against the state that it commits on."""

from typing import Any

from cluster.writes.draft import Draft
from schemas.errors import ScopefuseError
from schemas.storage.records import RETIRED, Artifact


def create(family: str, artifact_id: str, content: dict[str, Any], draft: Draft, **facts: Any) -> Artifact:
    """Under an id from `new_id`."""
    draft.require_scope()
    return draft.add_revision(family, artifact_id, content, id_is_random=True, **facts)


def replace(
    family: str, artifact_id: str, etags: list[str], content: dict[str, Any], draft: Draft, **facts: Any
) -> Artifact:
    require_replaceable(draft.require_head(family, artifact_id), etags)
    return draft.add_revision(family, artifact_id, content, **facts)


def require_replaceable(head: Artifact, etags: list[str]) -> None:
    if head.etag not in etags:
        message = f"If-Match does not name the head, whose ETag is {head.etag}"
        raise ScopefuseError("revision_conflict", message, status=412)
    if head.state == RETIRED:
        raise ScopefuseError("invalid_lifecycle", f"a retired {head.family} takes no new revision")


def replace_tags(
    family: str, artifact_id: str, etags: list[str], tags: list[str], draft: Draft
) -> tuple[Artifact, str]:
    """Also gives their new ETag."""
    head, floor = draft.require_head(family, artifact_id), draft.floor(family, artifact_id)
    if head.tags_etag(floor.highest) not in etags:
        raise ScopefuseError("tag_precondition_failed", "If-Match is not the tags' ETag; read them again")
    head = head if tags == head.tags else draft.amend(head, tags=tags)
    return head, head.tags_etag(floor.highest)


def erase(family: str, artifact_id: str, draft: Draft) -> None:
    draft.erase(draft.require_head(family, artifact_id))
