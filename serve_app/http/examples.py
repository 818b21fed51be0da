"""The examples of /docs, by operation. Each succeeds on a new server once those above it have been sent.

Revoking a key has none, since it needs a random id from an earlier answer.
"""

from typing import NamedTuple

from schemas.json import Json

SCOPE, SCRATCH_SCOPE = "docs-example", "docs-example-scratch"
INTRODUCTION = (
    f"Send the examples from the top down: the first creates the scope `{SCOPE}`, and later ones use what "
    "earlier ones wrote. The [console](/console) shows what a scope holds."
)


class Example(NamedTuple):
    body: Json | None = None
    parameters: Json = {}  # noqa: RUF012
    """Where they differ from `PARAMETERS`."""


PARAMETERS = {"scope_id": SCOPE, "family": "atomic-memory", "artifact_id": "billing", "revision": 1}

_IN_SCOPE = {"scope_id": SCOPE}
_QUERY = {"query": "Which seat does Ada want?"}
_MEMORIES = [
    {"id": "question", "text": "Window or aisle?", "author": "Agent", "thread": "trip"},
    {"id": "seat", "text": "I want an aisle seat.", "author": "Ada", "thread": "trip", "tags": ["travel"]},
    {"id": "draft", "text": "Ada may fly on Monday."},
]
_SKILL = {
    "name": "refund",
    "description": "Refund an invoice.",
    "instructions": "Open the invoice, and choose Refund.",
    "validation": ["The balance is zero."],
}
_TOPIC = {"title": "Invoices", "summary": "When they are due.", "detail": "Invoices are due in 30 days."}


def _fact(text: str) -> Json:
    return {"family": "atomic-memory", "content": {"kind": "fact", "text": text}}


def _first_revision(family: str, artifact_id: str) -> Json:
    return {"family": family, "artifact_id": artifact_id, "revision": 1}


_BATCH = [
    _fact("Invoices close on the 3rd of each month.") | {"artifact_id": "billing", "tags": ["finance"]},
    _fact("The office is in Ghent.") | {"artifact_id": "office"},
    _fact("Orders come by fax.") | {"artifact_id": "fax"},
    {"family": "topic-memory", "artifact_id": "invoices", "content": _TOPIC},
    {"family": "skill", "artifact_id": "refund", "content": _SKILL},
]

EXAMPLES = {
    "add_memories": Example({"memories": _MEMORIES}),
    "search_memories": Example(_QUERY),
    "list_memories": Example({"where": {"thread": "trip"}, "order": "position"}),
    "update_memories": Example({"ids": ["seat"], "set": {"metadata": {"confirmed": True}}}),
    "delete_memories": Example({"ids": ["draft"]}),
    "count_memories": Example({"where": {"author": "Ada"}}),
    "list_memory_history": Example({"id": "seat"}),
    "list_memory_neighbours": Example({"id": "seat", "around": 2}),
    "search_artifacts": Example(_QUERY | {"include_scores": True}),
    "search_atomic_memory": Example(_IN_SCOPE | _QUERY),
    "search_memory": Example(_IN_SCOPE | _QUERY),
    "search_topic_memory": Example(_IN_SCOPE | {"query": "When are invoices due?"}),
    "add_feedback": Example({"search_id": None, "labels": {"seat": 2}}),
    "replace_scope_settings": Example({"ttl": 2_592_000}, {"scope_id": SCRATCH_SCOPE}),
    "create_scope": Example({"title": "Example", "summary": "Made from /docs.", "idempotency_key": SCOPE}),
    "erase_scope": Example(parameters={"scope_id": SCRATCH_SCOPE}),
    "put_batch": Example({"artifacts": _BATCH}),
    "create_artifact": Example(_fact("Support answers within a day.")),
    "replace_artifact": Example(
        {"content": _fact("Invoices close on the 5th of each month.")["content"]},
        {"If-Match": '"revision:1"'},
    ),
    "erase_artifact": Example(parameters={"artifact_id": "fax"}),
    "get_topic_memory": Example(_IN_SCOPE | {"artifact": _first_revision("topic-memory", "invoices")}),
    "replace_artifact_tags": Example(
        {"tags": ["finance", "monthly"]}, {"If-Match": '"tags:a07493298cc4a7db4e1e3877a26a5c8f"'}
    ),
    "query_artifact_tags": Example({"tags": ["finance"]}),
    "remember_memory": Example(_IN_SCOPE | {"kind": "preference", "text": "Ada drinks tea."}),
    "list_atomic_memories": Example(_IN_SCOPE),
    "change_atomic_memory_lifecycle": Example(
        _IN_SCOPE
        | {"target": {"artifact": _first_revision("atomic-memory", "office"), "state_version": 0}}
        | {"state": "forgotten"}
    ),
    "restore_atomic_memory": Example(_IN_SCOPE | {"target": {"artifact_id": "office"}}),
    "list_managed_skills": Example(_IN_SCOPE),
    "update_skill_lifecycle": Example(
        _IN_SCOPE | {"artifact_id": "refund", "expected_generation": 0, "lifecycle_state": "deprecated"}
    ),
    "create_key": Example({"name": "Made from /docs", "scopes": [SCOPE], "expires": "1h"}),
}


def add_example(operation: Json) -> None:
    example = EXAMPLES.get(operation["operationId"], Example())
    values = PARAMETERS | example.parameters
    for parameter in operation.get("parameters", []):
        if parameter["name"] in values:
            parameter["example"] = values[parameter["name"]]
    if example.body is not None:
        operation["requestBody"]["content"]["application/json"]["example"] = example.body
