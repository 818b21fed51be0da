"""One write, while it is being decided."""

import dataclasses
import os
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from cluster.catalog.floors import NO_FLOOR, Floor
from cluster.store import scope_hash
from cluster.writes.memory_facts import later_by, with_facts
from schemas.api.scopes import ScopeDescription
from schemas.errors import artifact_not_found, scope_not_found
from schemas.families import ATOMIC, FAMILIES, SKILL
from schemas.fields import current_time, microseconds
from schemas.storage.records import Artifact, ScopeRecord
from schemas.storage.tables import FORMAT
from schemas.storage.tombstones import WHOLE_SCOPE, Tombstone, pseudonym

Subject = tuple[str, str]
"""An artifact's family and id, or WHOLE_SCOPE."""


class ScopeState(Protocol):
    @property
    def record(self) -> ScopeRecord | None: ...

    @property
    def seq(self) -> int: ...

    def stored_head(self, family: str, artifact_id: str) -> Artifact | None:
        """Even if it has expired."""

    def prefetch(self, family: str, ids: Iterable[str]) -> None:
        """These heads will be asked for, and may be quicker to get together."""

    def head_count(self) -> int:
        """Of artifacts, in any state."""

    def floor(self, family: str, artifact_id: str) -> Floor: ...


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(16).hex()}"


class Draft:
    """Changes laid over a scope's state. The next write of the same commit is laid over this one."""

    def __init__(
        self, scope_id: str, base: ScopeState, default_analyzer: str, caller: str | None, now: str = ""
    ) -> None:
        self.scope_id = scope_id
        self.base_seq = base.seq  # first, so that a base which advances meanwhile voids the draft
        self.record = base.record
        self.now, self._is_dated_earlier = now or current_time(), bool(now)
        self.clock = microseconds(self.now)
        self.erased: dict[Subject, Tombstone] = {}
        """Erasures come first, so one write can erase an expired memory and take its id again."""
        self.changed: dict[Subject, Artifact] = {}
        self.replaced: dict[Subject, Artifact | None] = {}
        """The head that each changed artifact had, without its metadata."""
        self.vectors: dict[str, bytes] = {}
        """Those of its new revisions that are at hand, by `vector_keys`."""
        self.is_migration = False
        self.embeds_unchanged_texts = True
        """Whether one that has had no vectors gets them now."""
        self.base = base
        self._count_before, self._added = base.head_count(), 0
        self._default_analyzer = default_analyzer
        self._caller = caller

    @property
    def seq(self) -> int:
        """Its last number. An erasure voids what has a lower number, so what follows one takes the next."""
        return self.base_seq + 1 + bool(self.erased and self.changed)

    @property
    def is_empty(self) -> bool:
        return not (self.changed or self.erased) and self.record is self.base.record

    def bases(self) -> list[ScopeState]:
        """The earlier drafts of its commit, the latest first, and then the stored state."""
        return [self.base, *(self.base.bases() if isinstance(self.base, Draft) else ())]

    def stored_head(self, family: str, artifact_id: str) -> Artifact | None:
        if (subject := (family, artifact_id)) in self.changed:
            return self.changed[subject]
        is_erased = WHOLE_SCOPE in self.erased or subject in self.erased
        return None if is_erased else self.base.stored_head(family, artifact_id)

    def head(self, family: str, artifact_id: str) -> Artifact | None:
        head = self.stored_head(family, artifact_id)
        return head if head and head.expiry > self.clock else None

    def prefetch(self, family: str, ids: Iterable[str]) -> None:
        self.base.prefetch(family, ids)

    def head_count(self) -> int:
        return 0 if WHOLE_SCOPE in self.erased else self._count_before + self._added - len(self.erased)

    def floor(self, family: str, artifact_id: str) -> Floor:
        floor = self.base.floor(family, artifact_id)
        tombstone = self.erased.get(WHOLE_SCOPE) or self.erased.get((family, artifact_id))
        return floor.raised_by(tombstone) if tombstone else floor

    def require_scope(self) -> ScopeRecord:
        if self.record is None:
            raise scope_not_found(self.scope_id)
        return self.record

    def require_head(self, family: str, artifact_id: str) -> Artifact:
        self.require_scope()
        if (head := self.head(family, artifact_id)) is None:
            raise artifact_not_found(family, artifact_id)
        return head

    def create_scope(self, description: ScopeDescription) -> None:
        self.record = ScopeRecord(
            description=description.model_dump(include=set(ScopeDescription.model_fields)),
            created_at=self.now,
            incarnation=uuid.uuid4().hex,
            analyzer=self._default_analyzer,
            format=FORMAT,
        )

    def create_scope_if_new(self) -> None:
        if self.record is None:
            title = self.scope_id if self.scope_id.strip() else "Untitled"
            self.create_scope(ScopeDescription(title=title, summary="Created by its first batch."))

    def put(self, artifact: Artifact) -> Artifact:
        """As it is."""
        if (subject := (artifact.family, artifact.artifact_id)) not in self.replaced:
            self._note_replaced(subject, self._head_to_replace(*subject))
        self.changed[subject] = artifact
        return artifact

    def amend(self, head: Artifact, **changes: Any) -> Artifact:
        """Change its tags or state, which takes no new revision."""
        if head.family == ATOMIC.name:
            changes["memory"] = {**head.memory_facts(), "updated": self._not_before(head, self.now)}
        return self.put(dataclasses.replace(head, **changes))

    def add_revision(
        self,
        family: str,
        artifact_id: str,
        content: dict[str, Any],
        id_is_random: bool = False,
        memory_facts: Mapping[str, Any] = {},
        **changes: Any,
    ) -> Artifact:
        """The artifact's next revision. What is not content stays as the head has it, unless changed."""
        head = self._head_to_replace(family, artifact_id)
        floor = NO_FLOOR if id_is_random else self.floor(family, artifact_id)
        # A microsecond apart, so that the memories of one write keep their order.
        now = (
            later_by(len(self.changed) / 1e6, self.now)
            if family == ATOMIC.name and self.changed
            else self.now
        )
        now = self._not_before(head, now)
        fresh: dict[str, Any] = {"content": content, "source_id": new_id("src"), "created_at": now}
        fresh |= {"created_by": self._caller, **changes}
        if head is None:
            first = {"context": {"time": now}, **fresh}
            if family == SKILL.name and floor != NO_FLOOR:  # a memory's state is only named with its revision
                first["state_version"] = max(floor.generation, floor.wiped_at) + 1
            number = max(floor.revision, floor.wiped_at) + 1
            revision = Artifact(family=family, artifact_id=artifact_id, revision=number, **first)
        else:
            parents = [head.revision] if FAMILIES[family].lineage_names_predecessor else []
            following = {"parents": parents, "restored_from_revision": None, "reason": None, **fresh}
            revision = dataclasses.replace(head, revision=max(head.revision, floor.revision) + 1, **following)
        self._note_replaced((family, artifact_id), head)
        return self.put(self.with_facts(revision, head, memory_facts))

    def _not_before(self, head: Artifact | None, now: str) -> str:
        """A job dates its drafts as it queues them, and a server may write before they run."""
        if head is None or not self._is_dated_earlier:
            return now
        return max(now, later_by(1e-6, head.updated), key=microseconds)

    def with_facts(
        self, revision: Artifact, head: Artifact | None, changes: Mapping[str, Any] = {}
    ) -> Artifact:
        if revision.family != ATOMIC.name:
            return revision
        if head is None and (ttl := self.require_scope().ttl):
            changes = {"expires": later_by(ttl, self.now), **changes}
        return with_facts(revision, head, changes)

    def erase(self, head: Artifact) -> None:
        """It is gone from every answer at once, and from the disk after a purge."""
        floor = self.floor(head.family, head.artifact_id)
        self.erased[head.family, head.artifact_id] = self._tombstone()._replace(
            family=head.family,
            artifact=pseudonym(head.artifact_id),
            revision=max(head.revision, floor.revision),
            generation=max(head.state_version, floor.generation),
        )

    def erase_scope(self) -> None:
        """Such a write does nothing else."""
        self.erased[WHOLE_SCOPE], self.record = self._tombstone(), None

    def _tombstone(self) -> Tombstone:
        incarnation = self.require_scope().incarnation
        return Tombstone(pseudonym(self.scope_id), scope_hash(self.scope_id), self.base_seq + 1, incarnation)

    def _head_to_replace(self, family: str, artifact_id: str) -> Artifact | None:
        """One that has expired is erased, so that its successor inherits nothing."""
        if (head := self.stored_head(family, artifact_id)) and head.expiry <= self.clock:
            self.erase(head)
            return None
        return head

    def _note_replaced(self, subject: Subject, head: Artifact | None) -> None:
        if subject not in self.replaced:
            self.replaced[subject] = head and dataclasses.replace(head, metadata={})
            self._added += head is None
