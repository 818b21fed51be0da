"""Creating and describing a scope."""

import operator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from schemas.api.pages import PageInUrl
from schemas.fields import (
    ALREADY_TRIMMED,
    TRIMMED,
    Kind,
    Label,
    Omittable,
    ScopeId,
    ScopePrefixIfAny,
    Shape,
    TimeToLive,
    length,
)


def _distinct(references: list[Any]) -> list[Any]:
    if any(reference in references[:place] for place, reference in enumerate(references)):
        raise ValueError("must be distinct")
    return references


DISTINCT = AfterValidator(_distinct)
Name = Annotated[str, length(256), ALREADY_TRIMMED]
Paragraph = Annotated[str, length(2000), ALREADY_TRIMMED]


class ExternalReference(Shape):
    kind: Annotated[str, length(128), ALREADY_TRIMMED]
    value: Paragraph


class ScopeDescription(Shape):
    title: Label
    summary: Paragraph
    parent_scope_id: ScopeId | None = None
    context_references: Annotated[list[ScopeId], Field(max_length=256), DISTINCT, AfterValidator(sorted)] = (
        Field([])
    )
    external_references: Annotated[list[ExternalReference], Field(max_length=256), DISTINCT] = Field([])


class CreateScope(ScopeDescription):
    title: Name
    idempotency_key: Name


class Scope(ScopeDescription):
    scope_id: str
    version: int


QueryField = Literal["scope_id", "title", "summary", "external_reference_value", "binding_external_id"]
NO_BINDINGS = "Matches nothing, since scopes have no bindings here."


class ScopeListing(PageInUrl):
    prefix: ScopePrefixIfAny = Field(
        "",
        description="Text that the id must start with, in the same letter case.",
        # A cursor is bound to the dumped filters, and must hold on every replica of a rolling upgrade.
        exclude_if=operator.not_,
    )
    search: Annotated[str, length(256, shortest=0), TRIMMED] = Field(
        "",
        description="Text that the id or the title must hold, in any letter case.",
        exclude_if=operator.not_,
    )
    after: ScopePrefixIfAny = Field(
        "", description="Text that the id must sort after, by code point.", exclude_if=operator.not_
    )
    query: Annotated[str, length(256, shortest=0), TRIMMED] = Field(
        "", description="Text that `query_field` must hold, in the same letter case."
    )
    query_field: Omittable[QueryField] = Field(None, description="Given exactly when `query` is.")
    parent_scope_id: Omittable[ScopeId] = None
    external_reference_kind: Omittable[Kind] = None
    binding_integration: Omittable[Kind] = Field(None, description=NO_BINDINGS)
    binding_kind: Omittable[Kind] = Field(None, description=NO_BINDINGS)


class ScopeModel(Shape):
    name: str = Field(description="`given` in a scope of given vectors.")
    width: int


class ScopeAnalyzer(Shape):
    name: str
    version: str


class ScopeSummary(Shape):
    title: str
    created: str
    memories: int = Field(description="Those that are searched: neither forgotten nor expired.")
    forgotten: int
    text_bytes: int = Field(description="Of the texts of the memories that are searched, in UTF-8.")
    artifacts: dict[str, int] = Field(description="For each of the other families, how many in any state.")
    model: ScopeModel | None = Field(description="What made the scope's vectors. Null while it has none.")
    analyzer: ScopeAnalyzer
    profile: str = Field(description="What ranks its memories, unless a search names another.")
    ttl: float | None


class ScopeSettings(Shape):
    """In a request, a setting that is left out keeps its value."""

    profile: Label | None = Field(None, description="The scope's ranking profile; `null` for the server's.")
    ttl: TimeToLive | None = Field(
        None, description="The seconds that a new memory lasts unless it says otherwise; `null` is for ever."
    )

    @model_validator(mode="after")
    def _sets_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give profile, ttl or both")
        return self
