"""What a new revision of an atomic memory records beside its content: its times, and the cut of its text."""

import dataclasses
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, cast

from retrieval.passages.sentences import passage_ends
from schemas.fields import format_time
from schemas.storage.records import Artifact, MemoryFacts

OF_THE_TEXT = "text_changed", "passage_ends", "vector_digest"


def with_facts(revision: Artifact, head: Artifact | None, changes: Mapping[str, Any]) -> Artifact:
    """`changes` are laid over the facts that follow from the head. None removes one."""
    facts: dict[str, Any] = {"has_time": False}
    if head is not None:
        facts = {
            "text_changed": head.created_at,
            **head.memory_facts(),
            "created": head.created,
            "updated": None,
        }
        if revision.content["text"] != head.content["text"]:
            facts |= dict.fromkeys(OF_THE_TEXT)
    facts["passage_ends"] = facts.get("passage_ends") or passage_ends(revision.content["text"]) or None
    facts = {name: value for name, value in (facts | dict(changes)).items() if value is not None}
    context = revision.context
    if not facts["has_time"]:
        context = context | {"time": facts.get("text_changed", revision.created_at)}
    return dataclasses.replace(revision, context=context, memory=cast(MemoryFacts, facts))


def would_change(head: Artifact, changes: Mapping[str, Any]) -> bool:
    """A long text of format 1 counts as changed, since it has yet to be cut."""
    facts = head.memory_facts()
    is_uncut = "passage_ends" not in facts and bool(passage_ends(head.content["text"]))
    return is_uncut or any(facts.get(name) != value for name, value in changes.items())


def later_by(seconds: float, time: str) -> str:
    return format_time(datetime.fromisoformat(time) + timedelta(seconds=seconds))
