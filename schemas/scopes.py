"""Creating and describing a scope."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.fields import NOT_BLANK, Kind, Label, Omittable, ScopeId, Shape, length
from schemas.pages import PageInUrl

Paragraph = Annotated[str, length(2000), NOT_BLANK]


class ExternalReference(Shape):
    kind: Kind
    value: Paragraph


class ScopeDescription(Shape):
    title: Label
    summary: Paragraph
    parent_scope_id: ScopeId | None = None
    context_references: list[ScopeId] = Field([], max_length=256)
    external_references: list[ExternalReference] = Field([], max_length=256)


class CreateScope(ScopeDescription):
    idempotency_key: Label


class Scope(ScopeDescription):
    scope_id: str
    version: int


class ScopeListing(PageInUrl):
    query: Annotated[str, length(256, shortest=0)] = Field(
        "", description="Text that `query_field` must hold."
    )
    query_field: Omittable[Literal["scope_id", "title", "summary", "external_reference_value"]] = Field(
        None, description="By default, any of them."
    )
    parent_scope_id: Omittable[ScopeId] = None
    external_reference_kind: Omittable[Kind] = None
