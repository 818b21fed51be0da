"""Requests that write artifacts, and responses that describe them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from schemas.api.content import AnyContent, AtomicText, Content, MemoryContent
from schemas.api.pages import PageInUrl
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC, FAMILIES, EmptyFamilyName, FamilyName
from schemas.fields import (
    NOT_BLANK,
    ArtifactId,
    Count,
    Label,
    MemoryId,
    Metadata,
    Omittable,
    RevisionNumber,
    Shape,
    TagMatch,
    Tags,
    TagsIfAny,
    Time,
    artifact_id_of,
    length,
    refused_key,
)

MAX_BATCH = 1000
MAX_CONTENT_VALUES = 256  # the largest valid content, a skill's, has 111


def _not_retired(name: object) -> object:
    if name in ("memory", "memory_entry"):
        message = f"{name!r} is retired; use the family 'atomic-memory'"
        raise ScopefuseError("legacy_memory_operation_unsupported", message)
    return name


NOT_RETIRED = BeforeValidator(_not_retired)
WrittenFamily = Annotated[FamilyName, NOT_RETIRED]
ReadFamily = Annotated[Literal[FamilyName, EmptyFamilyName], NOT_RETIRED]


class Ref(Shape):
    family: Annotated[str, length(128)]
    artifact_id: ArtifactId
    revision: RevisionNumber


class Source(Shape):
    source_type: str
    source_id: str


class NamedSource(Shape):
    name: str = Field(description="The source's type.")
    source_id: str


class Context(Shape):
    """Where and when a memory arose. In a write, an omitted key keeps its value and `null` removes it."""

    thread: Label | None = None
    position: Count | None = None
    time: Omittable[Time] = Field(
        None, description="UTC unless it names a zone; by default that of the last change of a memory's text."
    )
    author: Label | None = None


class Layers(Shape):
    """Further texts that find an atomic memory. An omitted key keeps its value and `null` removes it."""

    l0: AtomicText | None = Field(None, description="An abstract.")
    l1: AtomicText | None = Field(None, description="An overview.")


class FamilyContent(Shape):
    family: WrittenFamily
    content: Content

    @field_validator("content", mode="plain", json_schema_input_type=AnyContent)
    @classmethod
    def _content_of_the_family(cls, content: object, info: ValidationInfo) -> object:
        if "family" not in info.data:  # already refused
            return content
        return cls.content_types()[info.data["family"]].model_validate(content)

    @classmethod
    def content_types(cls) -> dict[str, type[Content]]:
        return {name: family.content for name, family in FAMILIES.items()}


class Replacement(Shape):
    content: Any = Field(description="Of the family that the path names.")
    restored_from_revision: RevisionNumber | None = Field(
        None,
        description="With `reason`, records a return to that revision's content. Not for atomic memories.",
    )
    reason: Annotated[str, length(1024), NOT_BLANK] | None = None

    @field_validator("content", mode="plain", json_schema_input_type=AnyContent)
    @classmethod
    def _left_to_the_route(cls, content: object) -> object:
        """Unless it is so large or deep that handing it to the event loop would take long, or fail."""
        values = [content]
        for value in values:
            if isinstance(value, dict | list):
                if len(values) + len(value) > MAX_CONTENT_VALUES:
                    raise ValueError(f"must hold at most {MAX_CONTENT_VALUES} values")
                values += value.values() if isinstance(value, dict) else value
        return content


def _given(shape: Shape) -> dict[str, Any]:
    given = shape.model_fields_set
    return {name: value for name, value in vars(shape).items() if name in given}


CheckedItem = dict[str, Any]
"""The fields that a `BatchItem` was given, as they are stored."""


class BatchItem(FamilyContent):
    memory_id: Omittable[MemoryId] = Field(
        None,
        description="For an atomic memory, in place of `artifact_id`: any id that the memory routes take.",
    )
    artifact_id: Omittable[ArtifactId] = None
    tags: Omittable[Tags] = None
    context: Omittable[Context] = None
    layers: Omittable[Layers] = None
    metadata: Omittable[Metadata] = None

    @classmethod
    def content_types(cls) -> dict[str, type[Content]]:
        return super().content_types() | {ATOMIC.name: MemoryContent}

    @model_validator(mode="after")
    def _has_one_id(self) -> Self:
        if self.memory_id is None and self.artifact_id is None:
            raise refused_key("artifact_id", "is missing")
        if self.memory_id is not None and (self.artifact_id is not None or self.family != ATOMIC.name):
            raise refused_key("memory_id", "is only for an atomic memory without an artifact_id")
        return self

    @field_validator("layers")
    @classmethod
    def _only_where_the_family_has_them(cls, layers: Layers, info: ValidationInfo) -> Layers:
        if (family := FAMILIES.get(info.data.get("family", ""))) and not family.has_layers:
            raise ValueError(f"{family.name} has no layers")
        return layers

    def checked(self) -> CheckedItem:
        item = _given(self)
        item["content"] = self.content.stored()
        if self.memory_id is not None:
            item["artifact_id"] = artifact_id_of(self.memory_id)
            if item["artifact_id"] == self.memory_id:
                del item["memory_id"]
        for name in ("context", "layers"):
            if name in item:
                item[name] = _given(item[name])
        return item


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


class Details(Shape):
    """What `batch` can write beside the content, and the state."""

    tags: list[str]
    context: Context
    layers: Layers
    metadata: dict[str, Any]
    state: str


class Revision(RevisionFacts):
    content: dict[str, Any]
    details: Omittable[Details] = Field(None, description="Only with `include_details`.")


class Item(RevisionFacts):
    """A revision without its content. The last four are null except for topics."""

    title: str | None
    summary: str | None
    published_at: str | None
    source_count: int | None


class ArtifactListing(PageInUrl):
    tag: TagsIfAny = Field([], description="Repeat it for more tags.")
    tag_match: Omittable[TagMatch] = None
