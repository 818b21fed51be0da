"""What mem0's `get_all` returns."""

import hashlib
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from jobs.ingest.readers.exports.layout import Layout, RecordRows, has_keys, parsed
from jobs.ingest.readers.json_values import Record
from jobs.ingest.readers.memories import memories_of
from jobs.ingest.readers.reading import Reading
from jobs.ingest.readers.sources import Source
from jobs.ingest.rows import ImportedRow

KEPT_IN_METADATA = "user_id", "agent_id", "app_id", "run_id", "role", "updated_at", "expiration_date"

Id = str | int | None


class _Memory(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)  # as its JavaScript SDK writes

    memory: str | None
    id: Id = None
    user_id: Id = None
    agent_id: Id = None
    app_id: Id = None
    run_id: Id = None
    actor_id: Id = None
    role: str | None = None
    categories: list[str] | None = None
    metadata: dict[str, Any] | None = None
    created_at: Any = None
    updated_at: Any = None
    expiration_date: Any = None

    @property
    def owner(self) -> str | None:
        """As a scope. An agent or a run must not share one with a user of the same name."""
        ids = {"": self.user_id, "agent:": self.agent_id, "app:": self.app_id, "run:": self.run_id}
        return next((f"{prefix}{id_}" for prefix, id_ in ids.items() if id_ not in (None, "")), None)


def _memories(memory: _Memory, reading: Reading) -> Iterator[ImportedRow]:
    if memory.owner and reading.row_format.scope_id:
        reading.owners.add(memory.owner)
    kept = {name: value for name in KEPT_IN_METADATA if (value := getattr(memory, name)) is not None}
    author = memory.actor_id or memory.user_id or memory.role
    said = ascii([memory.owner, memory.memory]).encode()
    return memories_of(
        f"mem0_{hashlib.sha256(said).hexdigest()[:32]}" if memory.id is None else str(memory.id),
        memory.memory or "",
        {"source": "mem0"} | (memory.metadata or {}) | kept,
        scope=memory.owner,
        tags=list({name.strip().casefold(): name.strip() for name in memory.categories or ()}.values())
        or None,
        thread=memory.run_id,
        time=memory.created_at or memory.updated_at,
        author=author and str(author),
    )


def _rows(records: Iterator[Record], file: Source, reading: Reading) -> Iterator[RecordRows]:
    return ((record, _memories(parsed(_Memory, record), reading)) for record in records)


LAYOUT = Layout("mem0's memories ('memory')", lambda value: has_keys(value, "memory"), _rows)
