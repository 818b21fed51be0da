"""One write, while it is being decided."""

import dataclasses
import os
import uuid
from collections.abc import Iterable
from typing import Any, Protocol

from cluster.catalog.floors import NO_FLOOR, Floor
from schemas.api.scopes import ScopeDescription
from schemas.errors import artifact_not_found, scope_not_found
from schemas.families import FAMILIES, SKILL
from schemas.fields import current_time
from schemas.storage.records import Artifact, ScopeRecord
from schemas.storage.tombstones import WHOLE_SCOPE, Tombstone


class ScopeState(Protocol):
    @property
    def record(self) -> ScopeRecord | None: ...

    @property
    def seq(self) -> int: ...

    def head(self, family: str, artifact_id: str) -> Artifact | None: ...

    def prefetch(self, family: str, ids: Iterable[str]) -> None:
        """These heads will be asked for, and may be quicker to get together."""

    def head_count(self) -> int:
        """Of artifacts, in any state."""

    def floor(self, family: str, artifact_id: str) -> Floor: ...


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(16).hex()}"


class Draft:
    """Changes laid over a scope's state. The next write of the same commit is laid over this one."""

    def __init__(self, scope_id: str, base: ScopeState, default_analyzer: str, caller: str | None) -> None:
        self.scope_id = scope_id
        self.seq = base.seq + 1  # first, so that a base which advances meanwhile voids the draft
        self.record = base.record
        self.now = current_time()
        self.changed: dict[tuple[str, str], Artifact] = {}
        self.erased: tuple[str, str] | None = None
        """An artifact's family and id, or WHOLE_SCOPE. A write that erases does nothing else."""
        self.tombstone: Tombstone | None = None
        self.is_migration = False
        self.base = base
        self._count_before, self._added = base.head_count(), 0
        self._default_analyzer = default_analyzer
        self._caller = caller

    @property
    def is_empty(self) -> bool:
        return not (self.changed or self.erased) and self.record is self.base.record

    def head(self, family: str, artifact_id: str) -> Artifact | None:
        if self.erased in (WHOLE_SCOPE, (family, artifact_id)):
            return None
        return self.changed.get((family, artifact_id)) or self.base.head(family, artifact_id)

    def prefetch(self, family: str, ids: Iterable[str]) -> None:
        self.base.prefetch(family, ids)

    def head_count(self) -> int:
        if self.erased == WHOLE_SCOPE:
            return 0
        return self._count_before + self._added - bool(self.erased)

    def floor(self, family: str, artifact_id: str) -> Floor:
        floor = self.base.floor(family, artifact_id)
        if self.tombstone and self.erased in (WHOLE_SCOPE, (family, artifact_id)):
            return floor.raised_by(self.tombstone)
        return floor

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
        )

    def put(self, artifact: Artifact) -> Artifact:
        self.changed[artifact.family, artifact.artifact_id] = artifact
        return artifact

    def add_revision(
        self,
        family: str,
        artifact_id: str,
        content: dict[str, Any],
        id_is_random: bool = False,
        **changes: Any,
    ) -> Artifact:
        """The artifact's next revision. What is not content stays as the head has it, unless changed."""
        fresh: dict[str, Any] = {"content": content, "source_id": new_id("src"), "created_at": self.now}
        fresh |= {"created_by": self._caller, **changes}
        head = self.head(family, artifact_id)
        floor = NO_FLOOR if id_is_random else self.floor(family, artifact_id)
        if head is None:
            self._added += 1
            first = {"context": {"time": self.now}, **fresh}
            if family == SKILL.name and floor != NO_FLOOR:  # a memory's state is only named with its revision
                first["state_version"] = max(floor.generation, floor.wiped_at) + 1
            revision = max(floor.revision, floor.wiped_at) + 1
            return self.put(Artifact(family=family, artifact_id=artifact_id, revision=revision, **first))
        parents = [head.revision] if FAMILIES[family].lineage_names_predecessor else []
        following = {"parents": parents, "restored_from_revision": None, "reason": None, **fresh}
        revision = max(head.revision, floor.revision) + 1
        return self.put(dataclasses.replace(head, revision=revision, **following))
