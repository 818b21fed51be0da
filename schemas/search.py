"""The unified search request and its response."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from schemas.artifacts import Context, Ref, Source
from schemas.errors import invalid
from schemas.families import Mode
from schemas.fields import FEW_KEYS, TRIMMED, Kind, Omittable, Shape, TagMatch, WantedTags, length

Query = Annotated[str, length(8192), TRIMMED]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]


class Filters(Shape):
    kind: Omittable[Kind] = None
    tags: Omittable[WantedTags] = None
    tag_match: TagMatch = "all"

    @classmethod
    def of(cls, **fields: object) -> Self:
        """From a route on which null, or no tags, means that the field was not given."""
        filters = cls.model_validate({name: value for name, value in fields.items() if value})
        if fields.get("tag_match") and filters.tags is None:
            raise invalid(["tag_match"], "needs tags")
        return filters


class Admission(Shape):
    lexical_coverage: Share = 0.25
    lexical_min_matched_terms: int = Field(2, ge=1)
    min_semantic_similarity: float = Field(0.3, ge=-1, le=1)


class FusionParams(Shape):
    rank_constant: int = Field(60, ge=1)
    weights: Annotated[dict[Annotated[str, length(128)], Weight], FEW_KEYS] = Field({})


class Fusion(Shape):
    method: Literal["rrf"]
    params: FusionParams = Field(default_factory=FusionParams)


class SearchRequest(Shape):
    query: Query
    limit: int = Field(10, ge=1, le=200, description="Each family has a ceiling of its own.")
    mode: Omittable[Mode] = None
    min_score: Share = 0
    include_scores: bool = False
    filters: Omittable[Filters] = None
    admission: Omittable[Admission] = None
    fusion: Omittable[Fusion] = None


FAMILY_FIELDS = frozenset({"mode", "filters", "admission", "fusion"})
"""A fault in one of these is reported only once the family and the scope are known to exist."""


class ChannelScore(Shape):
    raw: float
    metric: Literal["bm25", "l2_distance"]
    higher_is_better: bool


class Scores(Shape):
    retrieval: Share
    channels: dict[str, ChannelScore]


class Lineage(Shape):
    sources: list[Source]
    artifacts: list[Ref]
    publication_source: None
    publication_digest: None
    tags: list[str]
    context: Context
    metadata: dict[str, Any]


class SearchResult(Ref):
    content: dict[str, Any]
    lineage: Lineage
    scores: Omittable[Scores] = None


class SearchResponse(Shape):
    results: list[SearchResult]
