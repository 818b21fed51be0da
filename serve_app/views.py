"""Stored records as the API shows them."""

import hashlib
from typing import Any

import rfc8785

from schemas.records import Artifact, ScopeRecord

View = dict[str, Any]


def digest(value: Any) -> str:
    return "sha256:" + hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def scope_view(scope_id: str, record: ScopeRecord) -> View:
    return {"scope_id": scope_id, **record.description, "version": 1}  # a description cannot be changed


def created_view(scope_id: str, artifact: Artifact) -> View:
    return {"scope_id": scope_id, **artifact.ref(), **artifact.lineage()}


def revision_view(scope_id: str, artifact: Artifact) -> View:
    return {
        **created_view(scope_id, artifact),
        "content": artifact.content,
        "content_digest": digest(artifact.content),
        "created_at": artifact.created_at,
        "created_by": artifact.created_by and {"type": "service", "id": artifact.created_by},
        "restored_from_revision": artifact.restored_from_revision,
        "reason": artifact.reason,
    }
