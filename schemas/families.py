"""The facts that set one family of artifacts apart from another."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from schemas.content import AtomicContent, Content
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


@dataclass(frozen=True)
class Family:
    name: str
    content: type[Content]
    channels: tuple[Channel, ...]
    max_limit: int

    def channels_of(self, type_: ChannelType) -> list[Channel]:
        return [channel for channel in self.channels if channel.type == type_]


ATOMIC = Family(
    "atomic-memory", AtomicContent, (Channel("text", "lexical"), Channel("vector", "vector")), 100
)

FAMILIES = {family.name: family for family in (ATOMIC,)}
FAMILIES_WITHOUT_SEARCH = ("profile", "handoff", "prompt")


def searchable_family(name: str) -> Family:
    if name in FAMILIES:
        return FAMILIES[name]
    if name in FAMILIES_WITHOUT_SEARCH:
        raise ScopefuseError(
            "artifact_search_not_supported", f"family {name!r} has no search", {"field": "family"}
        )
    raise ScopefuseError("artifact_family_not_found", f"no family {name!r}; there are: {', '.join(FAMILIES)}")
