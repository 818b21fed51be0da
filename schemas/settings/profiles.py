"""Ranking profiles, as the settings file gives them. docs/ranking.md explains each setting."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AliasChoices, BeforeValidator, Field, StringConstraints, field_validator, model_validator

from schemas.api.search import Admission, Fusion, FusionParams, Share
from schemas.settings.sections import Section

METHOD_ALIASES = {"weighted_rrf": "rrf", "bm25_scored_fuser": "bm25_scored"}
MAX_DEPTH = 10_000
MOST_WEIGHT = 100
PROFILE_NAME = r"^\w[\w.-]{0,63}$"

T = TypeVar("T")
ProfileName = Annotated[str, BeforeValidator(str), StringConstraints(pattern=PROFILE_NAME)]
PriorWeight = Annotated[float, Field(ge=0, le=MOST_WEIGHT)]
NeighbourWeights = Annotated[tuple[Share, ...], Field(max_length=4)]


class Weights(Section):
    """Of the two types of channel, in a hybrid search that names no fusion."""

    lexical: float = Field(1, ge=0, validation_alias=AliasChoices("lexical", "keyword", "text"))
    vector: float = Field(1, ge=0)

    @property
    def are_both_zero(self) -> bool:
        return not (self.lexical or self.vector)

    @model_validator(mode="after")
    def _one_is_positive(self) -> Self:
        if self.are_both_zero:
            raise ValueError("must not both be 0")
        return self


class AdmissionSettings(Admission, Section):
    pass


class ParamSettings(FusionParams, Section):
    weights: Weights | None = None  # type: ignore[assignment]  # by type of channel, unlike a request's


class FusionSettings(Fusion, Section):
    params: ParamSettings = ParamSettings()

    @field_validator("method", mode="before")
    @classmethod
    def _in_any_spelling(cls, method: object) -> object:
        return METHOD_ALIASES.get(method.lower(), method.lower()) if isinstance(method, str) else method

    @staticmethod
    def _as_compared(key: str) -> str:
        return str(key).lower()


class Neighbours(Section):
    """How much the records around one in its thread count towards it, nearest first."""

    before: NeighbourWeights = ()
    after: NeighbourWeights = ()


class Priors(Section):
    length: PriorWeight = 0
    date: PriorWeight = 0
    author: PriorWeight = 0


class Signals(Section):
    """The second stage's weights."""

    nearby: PriorWeight = 0
    fresh: PriorWeight = 0
    follow_up: PriorWeight = 0
    speaker: PriorWeight = 0
    thread: PriorWeight = 0
    similarity: PriorWeight = 0
    reply: PriorWeight = 0
    statement: PriorWeight = 0
    answer_kind: PriorWeight = 0
    new_name: PriorWeight = 0
    reranker: PriorWeight = 0


class Profile(Section):
    extends: ProfileName | None = None
    fusion: FusionSettings = FusionSettings(method="rrf")
    weights: Weights | None = None
    admission: AdmissionSettings = AdmissionSettings()
    over_fetch_factor: float = Field(4, gt=0, le=MAX_DEPTH)
    over_fetch_floor: int = Field(60, ge=0, le=MAX_DEPTH)
    recall_max: int = Field(100, ge=0, le=MAX_DEPTH)
    rerank_max: int = Field(60, ge=0, le=1000)
    min_rerank_score: float = Field(0, ge=0)
    min_score_ratio: Share = 0
    min_score_ratio_uncalibrated: Share = 0
    min_results: int = Field(0, ge=0)
    lexical_neighbours: Neighbours = Neighbours()
    vector_neighbours: Neighbours = Neighbours()
    centred_vectors: bool = False
    mute_uncovered_script: bool = False
    priors: Priors = Priors()
    signals: Signals = Signals()
    newer_first: bool = False
    only_relevant: bool = False
    fold_repeats: bool = False

    @field_validator("fusion", mode="before")
    @classmethod
    def _a_name_or_a_section(cls, fusion: object) -> object:
        return {"method": fusion} if isinstance(fusion, str) else fusion

    @model_validator(mode="after")
    def _weights_stand_once(self) -> Self:
        if self.fusion.params.weights and self.weights:
            raise ValueError("has both `weights` and `fusion.params.weights`")
        return self

    def depth(self, limit: int) -> int:
        """How many artifacts each channel returns."""
        wanted = max(int(limit * self.over_fetch_factor), self.over_fetch_floor)
        return max(limit, min(wanted, self.recall_max or MAX_DEPTH))

    def rerank_pool(self, limit: int) -> int:
        return max(limit, self.rerank_max)


CLASSIC, CONTEXTUAL = "classic", "contextual"
FITTED_WEIGHTS = Path(__file__).with_name("contextual_weights.json")  # written by `benchmarks.fit`
BUILT_IN = {
    CLASSIC: Profile(over_fetch_factor=2, over_fetch_floor=20),
    CONTEXTUAL: Profile(
        fusion=FusionSettings(method="z_sum"),
        admission=AdmissionSettings(
            lexical_coverage=0, lexical_min_matched_terms=1, min_semantic_similarity=0
        ),
        lexical_neighbours=Neighbours(before=(0.5, 0.25, 0.125, 0.06), after=(0.25, 0.2, 0.125, 0.06)),
        vector_neighbours=Neighbours(before=(0.25, 0.2), after=(0.2,)),
        rerank_max=20,
        centred_vectors=True,
        mute_uncovered_script=True,
        newer_first=True,
        only_relevant=True,
        fold_repeats=True,
        **json.loads(FITTED_WEIGHTS.read_bytes()),
    ),
}


def no_such_profile(name: str, names: Iterable[str]) -> str:
    return f"there is no profile {name!r}; there are: {', '.join(names)}"


def as_listed(name: str, names: Iterable[str]) -> str:
    """The settings may spell a profile's name in any letter case."""
    for listed in (names := list(names)):
        if listed.lower() == name.lower():
            return listed
    raise ValueError(no_such_profile(name, names))


def with_built_in(defined: Mapping[str, Profile]) -> dict[str, Profile]:
    """Every profile, each complete with what it extends."""
    every = BUILT_IN | dict(defined)
    for name in defined:
        if name in BUILT_IN or as_listed(name, every) != name:
            raise ValueError(f"{name}: the name is taken; give another, with `extends: {name.lower()}`")

    def complete(name: str, heirs: tuple[str, ...]) -> Profile:
        profile = every[name]
        if name in heirs:
            raise ValueError(f"{name}.extends: goes in a circle")
        if weights := profile.fusion.params.weights:
            profile = profile.model_copy(update={"weights": weights})
        if profile.extends is None:
            return profile
        try:
            parent = as_listed(profile.extends, every)
        except ValueError as error:
            raise ValueError(f"{name}.extends: {error}") from None
        profile = laid_over(complete(parent, (*heirs, name)), profile)
        if profile.weights and profile.weights.are_both_zero:
            raise ValueError(f"{name}.weights: with those of {parent!r}, both are 0")
        return profile

    return {name: complete(name, ()) for name in every}


def laid_over(base: Any, changes: T) -> T:
    """Sections change key by key. A fusion's parameters only make sense with their method."""
    if base is None or not isinstance(changes, Section) or isinstance(changes, FusionSettings):
        return changes
    given = {key: laid_over(getattr(base, key), getattr(changes, key)) for key in changes.model_fields_set}
    merged: T = base.model_copy(update=given)
    return merged
