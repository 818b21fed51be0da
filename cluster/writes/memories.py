"""The edits behind the memory routes. Each lands whole or not at all."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson

from cluster.catalog.catalog import Catalog
from cluster.writes.batch import patched, same_json, with_encoded_metadata
from cluster.writes.draft import Draft
from cluster.writes.memory_facts import later_by, would_change
from retrieval.filters.fields import FieldColumns
from schemas.api.content import stored_memory
from schemas.api.memories import DEFAULT_KIND, IfExists, NewMemory, Selection, UpdateMemories
from schemas.api.where import Condition, Place, condition_of, fields_in
from schemas.errors import ScopefuseError, invalid
from schemas.families import ATOMIC
from schemas.fields import artifact_id_of, encoded_within_limits
from schemas.storage.records import ACTIVE, GIVEN_VECTORS, Artifact

# One write holds all its rows in memory.
MOST_DELETED = 1_000_000
MOST_UPDATED, MOST_UPDATED_BYTES = 250_000, 512 * 2**20
HEADS_AT_ONCE = 256
CONTEXT = "thread", "position", "author", "time"
DEFAULTS: dict[str, Any] = {"kind": DEFAULT_KIND, "tags": [], "metadata": {}, **dict.fromkeys(CONTEXT)}


def add_memories(
    memories: Sequence[NewMemory], ids: Sequence[str], if_exists: IfExists, draft: Draft
) -> list[str]:
    """`ids` has the server's own for the memories that name none. Returns those that were not skipped."""
    first_indexes: dict[str, int] = {}
    for index, id_ in enumerate(map(artifact_id_of, ids)):
        if (first := first_indexes.setdefault(id_, index)) != index:
            raise invalid(["memories", index, "id"], f"repeats the id of memory {first}")
    draft.create_scope_if_new()
    record = draft.require_scope()
    if (vector := memories[0].vector) is not None and record.width is None and not draft.head_count():
        given = {"model": GIVEN_VECTORS, "model_name": GIVEN_VECTORS, "width": len(vector) // 4}
        draft.record = dataclasses.replace(record, **given)  # type: ignore[arg-type]
    draft.prefetch(ATOMIC.name, first_indexes)
    written = []
    for (artifact_id, index), memory, id_ in zip(first_indexes.items(), memories, ids, strict=True):
        head, changes = draft.head(ATOMIC.name, artifact_id), dict[str, Any](id_is_random=memory.id is None)
        if head and head.state != ACTIVE:
            changes |= {"state": ACTIVE, "state_version": head.state_version + 1}
        elif head and if_exists == "skip":
            continue
        elif head and if_exists == "refuse":
            raise ScopefuseError("memory_exists", f"the scope already has a memory {id_!r}")
        given = _replacing(memory, record.ttl) if head and if_exists != "merge" else memory.given()
        _revise(draft, id_, head, given, ("memories", index), **changes)
        written.append(id_)
    return written


def update_memories(request: UpdateMemories, draft: Draft) -> int:
    """Returns how many matched. A forgotten one is changed too, and stays forgotten."""
    given, count, nbytes = request.set.given(), 0, 0
    draft.embeds_unchanged_texts = False
    patch = orjson.loads(orjson.dumps(given["metadata"])) if "metadata" in given else None
    for head in _selected(request, draft, MOST_UPDATED):
        if request.if_revision not in (None, head.revision):
            raise ScopefuseError("revision_conflict", f"the memory is at revision {head.revision}")
        merged = {} if patch is None else {"metadata": _merged_metadata(head, patch)}
        revised = _revise(draft, head.memory_id, head, given | merged, ("set",))
        count += 1
        if (nbytes := nbytes + len(revised.encode())) > MOST_UPDATED_BYTES:
            raise _too_many(f"{MOST_UPDATED_BYTES >> 20} MiB of memories")
    if request.if_revision is not None and not count:
        raise ScopefuseError("revision_conflict", "the memory does not exist, or no longer")
    return count


def delete_memories(request: Selection, draft: Draft) -> None:
    for head in _selected(request, draft, MOST_DELETED):
        draft.erase(head)


def _replacing(memory: NewMemory, scope_ttl: float | None) -> dict[str, Any]:
    """The expiry stays unless the memory names one. A null there stands for the scope's `ttl`, if any."""
    is_renewed = memory.expires is None and not memory.model_fields_set.isdisjoint(("expires", "ttl"))
    return DEFAULTS | ({"ttl": scope_ttl} if is_renewed else {}) | memory.given()


def _revise(
    draft: Draft, id_: str, head: Artifact | None, given: Mapping[str, Any], place: Place, **changes: Any
) -> Artifact:
    """Any change makes a revision, so that `if_revision` sees it. None among the `given` fields clears one."""
    artifact_id = artifact_id_of(id_)
    head = head and with_encoded_metadata(head)
    content = head.content if head else {"kind": DEFAULT_KIND}
    revised = {
        "content": stored_memory(given.get("kind", content["kind"]), given.get("text") or content["text"]),
        "context": patched(head.context if head else {}, {n: given[n] for n in CONTEXT if n in given}),
        "metadata": given.get("metadata", head.metadata if head else {}),
        "tags": given.get("tags", head.tags if head else []),
    }
    facts: dict[str, Any] = {} if id_ == artifact_id else {"id": id_}
    if "time" in given:
        facts["has_time"] = given["time"] is not None
        if head and not facts["has_time"]:  # the facts settle it
            revised["context"]["time"] = head.context["time"]
    if "expires" in given or "ttl" in given:
        facts["expires"] = later_by(ttl, draft.now) if (ttl := given.get("ttl")) else given.get("expires")
    has_new_text = head is None or revised["content"]["text"] != head.content["text"]
    if digest := _take_vector(draft, given.get("vector"), has_new_text, (*place, "vector")):
        facts["vector_digest"] = digest
    is_same = head and all(same_json(value, getattr(head, name)) for name, value in revised.items())
    if head and is_same and "state" not in changes and not would_change(head, facts):
        return head
    return draft.add_revision(ATOMIC.name, artifact_id, memory_facts=facts, **revised, **changes)


def _take_vector(draft: Draft, vector: bytes | None, has_new_text: bool, place: Place) -> str | None:
    """Returns its digest."""
    record = draft.require_scope()
    if vector is None:
        if record.model == GIVEN_VECTORS and has_new_text:
            raise invalid(place, "is needed with each new text, since this is a scope of given vectors")
        return None
    if record.model != GIVEN_VECTORS:
        raise invalid(
            place, "is only for a scope whose first memory came with one; this one's are the server's"
        )
    if (width := len(vector) // 4) != record.width:
        raise invalid(place, f"has {width} numbers, but the scope's vectors have {record.width}")
    draft.vectors[digest := hashlib.sha256(vector).hexdigest()[:32]] = vector
    return digest


def _merged_metadata(head: Artifact, patch: dict[str, Any]) -> orjson.Fragment:
    metadata = orjson.loads(orjson.dumps(head.metadata))  # an earlier write of the commit holds it encoded
    merged = {
        key: value for key, value in (metadata | patch).items() if value is not None or key not in patch
    }
    try:
        encoded = encoded_within_limits(merged)
    except ValueError as limit:
        raise invalid(["set", "metadata"], f"with it, the metadata of {head.memory_id!r} {limit}") from None
    return orjson.Fragment(bytes(memoryview(encoded)))  # orjson's bytes keep their whole growth buffer


def _selected(request: Selection, draft: Draft, most: int) -> Iterator[Artifact]:
    if draft.record is None:
        return
    where = condition_of(request.where)
    ids = _passing(where, draft) if where else list(dict.fromkeys(map(artifact_id_of, request.ids or ())))
    if len(ids) > most:
        raise _too_many(f"{most:,} memories")
    for start in range(0, len(ids), HEADS_AT_ONCE):
        draft.prefetch(ATOMIC.name, some := ids[start : start + HEADS_AT_ONCE])
        yield from filter(None, (draft.head(ATOMIC.name, id_) for id_ in some))


def _passing(where: Condition, draft: Draft) -> list[str]:
    """The catalog's, corrected for the writes that share this one's commit and come before it."""
    *earlier, catalog = draft.bases()
    assert isinstance(catalog, Catalog)
    with catalog.memory_table(fields_in(where)) as table:
        ids = table.artifact_ids(table.passing(where, draft.clock, with_forgotten=True).nonzero()[0])
    drafts = (state for state in earlier if isinstance(state, Draft))
    rewritten = {id_: None for each in drafts for family, id_ in each.changed if family == ATOMIC.name}
    memories = [head for id_ in rewritten if (head := draft.head(ATOMIC.name, id_))]
    (fields := FieldColumns(fields_in(where))).add(
        range(len(memories)), [Artifact.decode(memory.encode()) for memory in memories]
    )
    passing = fields.passing(where, len(memories)).nonzero()[0].tolist()
    return [id_ for id_ in ids if id_ not in rewritten] + [memories[row].artifact_id for row in passing]


def _too_many(limit: str) -> ScopefuseError:
    return ScopefuseError("request_too_large", f"where: one request may change {limit}; narrow the filter")
