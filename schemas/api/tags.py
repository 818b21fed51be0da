"""Reading, replacing and querying artifacts' tags."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.api.artifacts import NOT_RETIRED, ReadFamily, Ref
from schemas.api.pages import PageRequest
from schemas.families import FamilyName
from schemas.fields import Shape, TagMatch, Tags, WantedTags

TargetType = Annotated[Literal["artifact"], NOT_RETIRED]


class NewTags(Shape):
    tags: Tags


class TagQuery(PageRequest):
    tags: WantedTags
    match: TagMatch = "all"
    families: Annotated[list[ReadFamily], Field(min_length=1, max_length=8)] | None = None
    target_types: Annotated[list[TargetType], Field(min_length=1, max_length=2)] | None = None
    include_inactive: bool = False


class TagTarget(Shape):
    type: Literal["artifact"]
    family: FamilyName
    artifact_id: str


class TagSet(Shape):
    scope_id: str
    target: TagTarget
    tags: list[str]
    tag_digest: str


class TaggedArtifact(TagSet):
    reference: Ref
