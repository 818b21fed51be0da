"""What the store keeps of a scope and of an artifact. Both are stored as JSON, under these field names."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import orjson
from typing_extensions import TypedDict  # pydantic cannot read Python 3.11's

ACTIVE = "active"
FORGOTTEN = "forgotten"
DEPRECATED = "deprecated"
RETIRED = "retired"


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
