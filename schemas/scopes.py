"""Creating and describing a scope."""

from typing import Annotated

from pydantic import Field

from schemas.fields import NOT_BLANK, Kind, Label, ScopeId, Shape, length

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
