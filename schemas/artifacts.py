"""Requests that write artifacts, and responses that describe them."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from schemas.content import AtomicContent, Content
from schemas.errors import ScopefuseError
from schemas.families import FAMILIES
from schemas.fields import (
    ArtifactId,
    Count,
    Label,
    Metadata,
    Omittable,
    RevisionNumber,
    Shape,
    Tags,
    Time,
    length,
)

MAX_BATCH = 1000

FamilyName = Literal["atomic-memory"]


class Ref(Shape):
    family: Annotated[str, length(128)]
    artifact_id: ArtifactId
    revision: RevisionNumber


class Source(Shape):
    source_type: str
    source_id: str


class Context(Shape):
    """Where and when a memory arose. In a write, an omitted key keeps its value and `null` removes it."""

    thread: Label | None = None
    position: Count | None = None
    time: Omittable[Time] = Field(
        None, description="UTC unless it names a zone; by default the first write's."
    )
    author: Label | None = None


class FamilyContent(Shape):
    family: FamilyName
    content: Content

    @field_validator("family", mode="before")
    @classmethod
    def _not_the_retired_family(cls, family: object) -> object:
        if family == "memory":
            message = "the family 'memory' is retired; write 'atomic-memory'"
            raise ScopefuseError("legacy_memory_operation_unsupported", message)
        return family

    @field_validator("content", mode="plain", json_schema_input_type=AtomicContent)
    @classmethod
    def _content_of_the_family(cls, content: object, info: ValidationInfo) -> object:
        if "family" not in info.data:  # already refused
            return content
        return FAMILIES[info.data["family"]].content.model_validate(content)


class BatchItem(FamilyContent):
    artifact_id: ArtifactId
    tags: Omittable[Tags] = None
    context: Omittable[Context] = None
    metadata: Omittable[Metadata] = None


class BatchRequest(Shape):
    artifacts: list[BatchItem] = Field(min_length=1, max_length=MAX_BATCH)
    embed: bool = Field(True, description="With false, the records are searchable as text only.")


class BatchResponse(Shape):
    artifacts: list[Ref]


class Principal(Shape):
    type: Literal["service"]
    id: str


class Created(Ref):
    scope_id: str
    sources: list[Source]
    artifacts: list[Ref]


class RevisionFacts(Created):
    content_digest: str
    created_at: str
    created_by: Principal | None
    restored_from_revision: int | None
    reason: str | None


class Revision(RevisionFacts):
    content: dict[str, Any]
