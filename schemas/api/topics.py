"""The requests and responses of the routes that serve topic memories alone."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.api.artifacts import NamedSource, Ref
from schemas.fields import ALREADY_TRIMMED, InScope, Shape, length


class TopicSearch(InScope):
    query: Annotated[str, length(8192), ALREADY_TRIMMED]
    limit: int = Field(10, ge=1, le=20)


class TopicHeading(Shape):
    artifact: Ref
    title: str
    summary: str


class TopicHit(TopicHeading):
    snippet: str | None = Field(description="From the best chunk of the detail, if one matched.")
    score: float = Field(ge=0, le=100)
    matched_by: list[Literal["topic_fts", "topic_vector", "detail_fts", "detail_vector"]]


class TopicHits(Shape):
    mode: Literal["hybrid", "fts"]
    hits: list[TopicHit]


class TopicRef(Ref):
    family: Literal["topic-memory"]


class GetTopic(InScope):
    artifact: TopicRef


class Topic(TopicHeading):
    detail: str
    source_refs: list[NamedSource]
