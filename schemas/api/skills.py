"""The requests and responses of the routes that serve skills alone."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from schemas.api.artifacts import NamedSource, Ref
from schemas.api.content import SkillContent
from schemas.fields import ArtifactId, Count, InScope, Shape, length

SkillState = Literal["active", "deprecated", "retired"]


class LibraryQuery(InScope):
    query: Annotated[str, length(2000), AfterValidator(str.strip)] | None = Field(
        None, description="One of only whitespace counts as none."
    )
    include_deprecated: bool = False
    limit: int = Field(100, ge=1, le=200)


class Governance(Shape):
    artifact: Ref
    lifecycle_state: SkillState
    replacement_artifact_id: str | None
    governance_generation: int


class LibraryEntry(Shape):
    artifact: Ref
    content: SkillContent
    source_refs: list[NamedSource]
    artifact_refs: list[Ref]
    governance: Governance


class Library(Shape):
    skills: list[LibraryEntry]


class SkillLifecycleChange(InScope):
    artifact_id: ArtifactId
    expected_generation: Count
    lifecycle_state: SkillState
    replacement_artifact_id: ArtifactId | None = Field(None, description="Only with `deprecated`.")
