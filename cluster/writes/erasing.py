"""The edits that erase. What they erase is gone from every answer at once, and from the disk after a purge."""

from cluster.writes.draft import WHOLE_SCOPE, Draft


def erase_artifact(family: str, artifact_id: str, draft: Draft) -> None:
    draft.require_head(family, artifact_id)
    draft.erased = family, artifact_id


def erase_scope(draft: Draft) -> None:
    draft.require_scope()
    draft.record, draft.erased = None, WHOLE_SCOPE
