"""The facts that set one family of artifacts apart from another."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from schemas.api.content import AtomicContent, Content, ExperienceContent, SkillContent, TopicContent
from schemas.errors import ScopefuseError

ChannelType = Literal["lexical", "vector"]
Mode = Literal["text", "vector", "hybrid"]
TYPES_BY_MODE: dict[Mode, tuple[ChannelType, ...]] = {
    "text": ("lexical",),
    "vector": ("vector",),
    "hybrid": ("lexical", "vector"),
}


class Channel(NamedTuple):
    name: str
    type: ChannelType
    sees: Literal["all", "layers", "heading", "detail"] = "all"
    """Which of an artifact's passages. The heading is the first and the detail the rest; layers are all,
    where the rest restate the first."""


@dataclass(frozen=True)
class Family:
    name: str
    content: type[Content]
    channels: tuple[Channel, ...]
    max_limit: int
    max_query_length: int = 8192
    max_query_terms: int | None = None
    prefers_hybrid: bool = False
    """Whether a request without a mode is hybrid where there is a model."""
    takes_filters: bool = False
    is_reranked: bool = False
    takes_whole_profile: bool = False
    """Admission, neighbours, centring and priors too."""
    lineage_names_predecessor: bool = False

    @property
    def has_vectors(self) -> bool:
        return bool(self.channels_of("vector"))

    @property
    def has_layers(self) -> bool:
        return self.channels[0].sees == "layers"

    def channels_of(self, type_: ChannelType) -> list[Channel]:
        return [channel for channel in self.channels if channel.type == type_]


TEXT = Channel("text", "lexical")

ATOMIC = Family(
    "atomic-memory",
    AtomicContent,
    (Channel("text", "lexical", "layers"), Channel("vector", "vector", "layers")),
    max_limit=100,
    takes_filters=True,
    is_reranked=True,
    takes_whole_profile=True,
    lineage_names_predecessor=True,
)
TOPIC = Family(
    "topic-memory",
    TopicContent,
    (
        Channel("topic_fts", "lexical", "heading"),
        Channel("topic_vector", "vector", "heading"),
        Channel("detail_fts", "lexical", "detail"),
        Channel("detail_vector", "vector", "detail"),
    ),
    max_limit=20,
    max_query_terms=64,
    prefers_hybrid=True,
    lineage_names_predecessor=True,
)
EXPERIENCE = Family("experience", ExperienceContent, (TEXT,), max_limit=200)
SKILL = Family("skill", SkillContent, (TEXT,), max_limit=200, max_query_length=2000)

FamilyName = Literal["atomic-memory", "topic-memory", "experience", "skill"]
FAMILIES = {family.name: family for family in (ATOMIC, TOPIC, EXPERIENCE, SKILL)}
EmptyFamilyName = Literal["profile", "handoff", "prompt"]
"""PowerContext's further families. They can be read here, but neither written nor searched."""


def searchable_family(name: str) -> Family:
    if name in FAMILIES:
        return FAMILIES[name]
    if name in get_args(EmptyFamilyName):
        raise ScopefuseError(
            "artifact_search_not_supported", f"family {name!r} has no search", {"field": "family"}
        )
    raise ScopefuseError("artifact_family_not_found", f"no family {name!r}; there are: {', '.join(FAMILIES)}")
