"""What the store keeps of a scope and of an artifact. Both are stored as JSON, under these field names."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import orjson
from typing_extensions import TypedDict  # pydantic cannot read Python 3.11's

from schemas.fields import microseconds

NEVER = 2**63 - 1

ACTIVE = "active"
FORGOTTEN = "forgotten"
DEPRECATED = "deprecated"
RETIRED = "retired"

GIVEN_VECTORS = "given"
"""In place of a model's id and name, in a scope whose callers bring their own vectors."""


@dataclass(slots=True, kw_only=True)
class Record:
    def encode(self) -> bytes:
        return orjson.dumps(self)

    @classmethod
    def decode(cls, body: bytes) -> Self:
        return cls(**orjson.loads(body))


class OtherModel(TypedDict):
    name: str
    width: int | None
    state: Literal["preparing", "prepared", "previous"]


class VectorTable(TypedDict):
    """An indexed copy of the vectors that a scope's heads had at one sequence number."""

    name: str
    seq: int
    model: str | None
    families: list[str]
    """Those with enough vectors. Without any, there is no such table."""
    rows: int


@dataclass(slots=True, kw_only=True)
class ScopeRecord(Record):
    description: dict[str, Any]
    created_at: str
    incarnation: str
    """Random, so that a scope made again under an erased one's id shares no cache entry or cursor with it."""
    analyzer: str
    model: str | None = None
    """The id of the model that made the scope's vectors; None until it has some."""
    model_name: str | None = None
    width: int | None = None
    table: VectorTable | None = None
    """The indexed copy of a huge scope's vectors. Not the table that holds its log."""
    profile: str | None = None
    """The name of the scope's ranking profile; None for the deployment's."""
    other_models: dict[str, OtherModel] = field(default_factory=dict)
    """By id, the models whose vectors the scope holds but is not searched with."""
    previous_analyzers: list[str] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    """By analyzer or model, the sequence number up to which its work is void, and may be gone."""
    ttl: float | None = None
    """The seconds that a new memory lasts, unless it says otherwise."""
    format: int = 1
    """The newest that wrote to the scope. A release that does not know this field refuses the scope."""


class MemoryFacts(TypedDict, total=False):
    """What format 2 adds to an atomic memory. A time that is left out is the revision's `created_at`."""

    id: str
    """Only if the `artifact_id` is derived from it."""
    has_time: bool
    """Whether the context's time was given. Otherwise it is `text_changed`."""
    created: str
    updated: str
    text_changed: str
    expires: str
    passage_ends: list[int]
    """Where a long text is cut, in characters."""
    vector_digest: str
    """Of its given vector."""


@dataclass(slots=True, kw_only=True)
class Artifact(Record):
    """One revision of an artifact, with the tags and state that the artifact had at one time."""

    family: str
    artifact_id: str
    revision: int
    content: dict[str, Any]
    source_id: str
    created_at: str
    parents: list[int] = field(default_factory=list)
    """Earlier revisions that this one names in its lineage."""
    created_by: str | None = None
    restored_from_revision: int | None = None
    reason: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    layers: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    state: str = ACTIVE
    state_version: int = 0
    """Counts changes of state. A skill's is its `governance_generation`."""
    replacement_artifact_id: str | None = None
    memory: MemoryFacts | None = None
    """None in other families, and in format 1."""

    def memory_facts(self, first_written: str | None = None) -> MemoryFacts:
        """Format 1 gave a memory without a time that of its first write."""
        if self.memory is not None:
            return self.memory
        created = first_written or self.created_at
        has_time = self.context["time"] != created
        text_changed = self.created_at if has_time else created
        return MemoryFacts(has_time=has_time, created=created, text_changed=text_changed)

    @property
    def memory_id(self) -> str:
        return self.memory.get("id", self.artifact_id) if self.memory else self.artifact_id

    @property
    def created(self) -> str:
        return self.memory.get("created", self.created_at) if self.memory else self.created_at

    @property
    def updated(self) -> str:
        return self.memory.get("updated", self.created_at) if self.memory else self.created_at

    @property
    def expires(self) -> str | None:
        return self.memory.get("expires") if self.memory else None

    @property
    def expiry(self) -> int:
        """In microseconds since 1970."""
        return microseconds(expires) if (expires := self.expires) else NEVER

    @property
    def etag(self) -> str:
        return f'"revision:{self.revision}"'

    def tags_etag(self, erased_at: int) -> str:
        """`erased_at` tells it from an earlier artifact of its id, and is 0 if there was none."""
        tagged = orjson.dumps([self.family, self.artifact_id, self.tags, *([erased_at] if erased_at else [])])
        return f'"tags:{hashlib.sha256(tagged).hexdigest()[:32]}"'

    def ref(self, revision: int | None = None) -> dict[str, Any]:
        return {"family": self.family, "artifact_id": self.artifact_id, "revision": revision or self.revision}

    def lineage(self) -> dict[str, Any]:
        return {
            "sources": [{"source_type": "content", "source_id": self.source_id}],
            "artifacts": [self.ref(parent) for parent in self.parents],
        }
