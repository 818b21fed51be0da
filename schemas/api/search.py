"""The unified search request and its response."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from schemas.api.artifacts import Context, Ref, Source
from schemas.api.explanations import ResultExplanation, SearchExplanation
from schemas.api.where import Comparison, Condition, Where, all_of, condition_of
from schemas.errors import invalid
from schemas.families import Mode
from schemas.fields import (
    FEW_KEYS,
    TRIMMED,
    ArtifactId,
    Kind,
    Label,
    Omittable,
    Shape,
    TagMatch,
    Time,
    Vector,
    WantedTags,
    length,
    microseconds,
    refused_key,
    tag_key,
    unit_vector,
)

Query = Annotated[str, length(8192), TRIMMED]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
MethodName = Literal["rrf", "score_max", "score_sum", "bm25_scored", "z_sum"]

FURTHER_PARAMS = {"rrf": ("rank_constant",), "bm25_scored": ("k1", "b", "lexical_weight")}
DEFAULT_LIMIT, MAX_LIMIT = 10, 200
K1, B = 1.2, 0.75  # BM25's


class Filters(Shape):
    kind: Omittable[Kind] = None
    tags: Omittable[WantedTags] = None
    tag_match: TagMatch = "all"
    thread: Omittable[Label] = None
    since: Omittable[Time] = Field(None, description="The earliest time of a result's context.")
    until: Omittable[Time] = Field(None, description="Results lie before this time.")

    @classmethod
    def of(cls, **fields: object) -> Self:
        """From a route on which null, or no tags, means that the field was not given."""
        filters = cls.model_validate({name: value for name, value in fields.items() if value})
        if fields.get("tag_match") and filters.tags is None:
            raise invalid(["tag_match"], "needs tags")
        return filters

    def passes(self, kind: str | None, tags: Sequence[str]) -> bool:
        """Tests one artifact of a listing, which has no filter on thread or time."""
        wanted = set(map(tag_key, self.tags or ()))
        needed = len(wanted) if self.tag_match == "all" else min(1, len(wanted))
        return self.kind in (None, kind) and len(wanted.intersection(map(tag_key, tags))) >= needed

    def condition(self) -> Condition | None:
        if self.tags is None and "tag_match" in self.model_fields_set:
            raise invalid(["filters", "tag_match"], "needs tags")
        if self.since and self.until and microseconds(self.until) < microseconds(self.since):
            raise invalid(["filters", "until"], "must not lie before `since`")
        keys = tuple(map(tag_key, self.tags or ()))
        tag_choices = [(key,) for key in keys] if self.tag_match == "all" else [keys]
        parts: list[Condition] = [Comparison(("tags",), "$in", choice) for choice in tag_choices]
        for name, label in (("kind", self.kind), ("thread", self.thread)):
            parts += [Comparison((name,), "$in", (label,))] if label else []
        for operator, time in (("$gte", self.since), ("$lt", self.until)):
            parts += [Comparison(("time",), operator, numbers=(microseconds(time),))] if time else []
        return all_of(parts)


class Admission(Shape):
    lexical_coverage: Share = 0.25
    lexical_min_matched_terms: int = Field(2, ge=1)
    min_semantic_similarity: float = Field(0.3, ge=-1, le=1)


ANYTHING = Admission(lexical_coverage=0, lexical_min_matched_terms=1, min_semantic_similarity=-1)


class FusionParams(Shape):
    weights: Annotated[dict[Annotated[str, length(128)], Weight], FEW_KEYS] = Field({})
    rank_constant: int = Field(60, ge=1, description="For `rrf`.")
    k1: float = Field(K1, ge=0, le=1000, description="For `bm25_scored`.")
    b: Share = Field(B, description="For `bm25_scored`.")
    lexical_weight: Weight = Field(1, description="For `bm25_scored`: the weight of its extra channel.")


class Fusion(Shape):
    method: MethodName
    params: FusionParams = FusionParams()

    @field_validator("params", mode="before")
    @classmethod
    def _params_of_the_method(cls, params: object, info: ValidationInfo) -> object:
        if isinstance(params, dict) and (method := info.data.get("method")):
            valid = "weights", *FURTHER_PARAMS.get(method, ())
            for key in (key for key in params if cls._as_compared(key) not in valid):
                raise refused_key(key, f"is not a parameter of {method}; there are: {', '.join(valid)}")
        return params

    @staticmethod
    def _as_compared(key: str) -> str:
        return key


class SearchRequest(Shape):
    last_resort_profile: ClassVar[str] = "classic"

    query: Query
    limit: int = Field(DEFAULT_LIMIT, ge=1, le=MAX_LIMIT, description="Each family has a ceiling of its own.")
    mode: Omittable[Mode] = None
    min_score: Share = 0
    include_scores: bool = False
    filters: Omittable[Filters] = None
    admission: Omittable[Admission] = None
    fusion: Omittable[Fusion] = None
    profile: Omittable[Label] = Field(None, description="By default the scope's, or else the server's.")
    now: Omittable[Time] = Field(None, description="The clock and zone that dates in the query are read by.")
    fill: bool = Field(False, description="Fill `limit` with the nearest artifacts, relevant or not.")
    explain: bool = False
    why: Omittable[ArtifactId] = Field(None, description="Also explain what became of this artifact.")

    @property
    def wants_explanation(self) -> bool:
        return self.explain or self.why is not None

    def condition(self) -> Condition | None:
        return self.filters.condition() if self.filters else None

    def query_vector(self) -> bytes | None:
        return None

    def default_admission(self, of_the_profile: Admission) -> Admission:
        return ANYTHING if self.fill else of_the_profile


class MemorySearchRequest(SearchRequest):
    """A search of the memory route, as the engine takes it and the query log keeps it."""

    last_resort_profile: ClassVar[str] = "contextual"

    query: str
    """Empty in a search by `vector` alone."""
    where: Omittable[Where] = None
    vector: Omittable[Vector] = None

    def condition(self) -> Condition | None:
        return condition_of(self.where) or super().condition()

    def query_vector(self) -> bytes | None:
        return None if self.vector is None else unit_vector(np.array(self.vector))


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
    explain: Omittable[ResultExplanation] = None


class SearchResponse(Shape):
    results: list[SearchResult]
    explain: Omittable[SearchExplanation] = None
