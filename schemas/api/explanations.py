"""What `explain` adds to a search's response. docs/ranking.md shows how the parts make up a score."""

from typing import Annotated, Any, Literal

from pydantic import Field

from schemas.fields import Omittable, Shape

StageName = Literal[
    "retrieve",
    "fuse",
    "rescore",
    "relevance",
    "repeats",
    "min_score",
    "rerank_budget",
    "fetch",
    "rerank",
    "thresholds",
    "limit",
]
ChannelOutcome = Literal["filtered", "no_vector", "not_admitted", "below_depth", "found"]
Outcome = Literal["absent", "inactive", ChannelOutcome, StageName, "returned"]


class MatchedPassage(Shape):
    name: str = Field(description="`text`, `l0`, `l1`, `heading`, or `detail N`.")
    snippet: str
    highlights: list[Annotated[list[int], Field(min_length=2, max_length=2)]] = Field(
        description="Where the query's words begin and end in it, in code points."
    )


class Contribution(Shape):
    rank: int | None = Field(description="Null if the channel did not return the result.")
    raw: float | None = Field(description="BM25, or the plain cosine.")
    score: float | None = Field(description="What fusion used: `raw`, unless the profile adjusts cosines.")
    weight: float
    contribution: float
    passage: MatchedPassage | None


class ResultExplanation(Shape):
    score: float = Field(description="The retrieval score.")
    channels: dict[str, Contribution]
    priors: dict[str, float] = Field(
        description="What each prior, and each signal of the second stage, adds."
    )
    evidence: Omittable[float] = Field(None, description="From 1 on, it is relevant by itself.")
    matched_terms: list[str]
    neighbour_terms: list[str] = Field(description="Terms that only its neighbours in the thread hold.")
    rerank_score: float | None


class ChannelWork(Shape):
    weight: float
    searched: int = Field(description="Artifacts that passed the filters.")
    admitted: int
    returned: int
    ms: float
    mean: Omittable[float] = Field(None, description="Of the scope's scores, under `z_sum`.")
    deviation: Omittable[float] = None


class Stage(Shape):
    stage: StageName
    count: int = Field(description="Candidates left after it.")
    ms: float


class FusionUsed(Shape):
    method: str
    params: dict[str, Any]
    combine: Literal["sum", "max"] = Field(description="How contributions make one number.")


class DatesNamed(Shape):
    text: str
    first: str = Field(description="A date; `--05-08` stands for every year.")
    last: str


class Why(Shape):
    artifact_id: str
    stage: Outcome = Field(description="Where it was lost, or `returned`.")
    reason: str
    channels: dict[str, str] = Field(description="What each channel did with it.")


class Relevance(Shape):
    best_evidence: float = Field(description="Under 1, nothing is relevant.")
    left_out: int = Field(description="Candidates that `fill` would have kept.")
    reason: str


class SearchExplanation(Shape):
    profile: str
    mode: str
    terms: list[str]
    dates: list[DatesNamed]
    fusion: FusionUsed
    depth: int
    channels: dict[str, ChannelWork]
    stages: list[Stage]
    relevance: Omittable[Relevance] = Field(None, description="If the profile keeps only what is relevant.")
    why: Omittable[Why] = None
