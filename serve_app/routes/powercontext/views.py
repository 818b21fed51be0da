"""Stored records as PowerContext's API shows them."""

import hashlib
from typing import Any

import rfc8785

from schemas.families import TOPIC
from schemas.json import Json
from schemas.storage.records import Artifact, ScopeRecord


def digest(value: Any) -> str:
    return "sha256:" + hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def scope_view(scope_id: str, record: ScopeRecord) -> Json:
    return {"scope_id": scope_id, **record.description, "version": 1}  # a description cannot be changed


def created_view(scope_id: str, artifact: Artifact) -> Json:
    return {"scope_id": scope_id, **artifact.ref(), **artifact.lineage()}


def _revision_facts(scope_id: str, artifact: Artifact) -> Json:
    return {
        **created_view(scope_id, artifact),
        "content_digest": digest(artifact.content),
        "created_at": artifact.created_at,
        "created_by": artifact.created_by and {"type": "service", "id": artifact.created_by},
        "restored_from_revision": artifact.restored_from_revision,
        "reason": artifact.reason,
    }


def revision_view(scope_id: str, artifact: Artifact) -> Json:
    return _revision_facts(scope_id, artifact) | {"content": artifact.content}


def item_view(scope_id: str, artifact: Artifact) -> Json:
    of_topics: Json = dict.fromkeys(("title", "summary", "published_at", "source_count"))
    if artifact.family == TOPIC.name:
        of_topics = {key: artifact.content[key] for key in ("title", "summary")}
        of_topics |= {"published_at": artifact.created_at, "source_count": len(named_sources(artifact))}
    return _revision_facts(scope_id, artifact) | of_topics


def named_sources(artifact: Artifact) -> list[Json]:
    sources = artifact.lineage()["sources"]
    return [{"name": source["source_type"], "source_id": source["source_id"]} for source in sources]


def memory_state_view(memory: Artifact) -> Json:
    return {
        "artifact": memory.ref(),
        "state": memory.state,
        "state_version": memory.state_version,
        "merged_into_id": None,
    }


def memory_view(memory: Artifact) -> Json:
    return memory_state_view(memory) | {"kind": memory.content["kind"], "text": memory.content["text"]}
