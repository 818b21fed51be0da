"""The texts that an artifact is found by. Stored tokens and vectors follow this order."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from retrieval.chunks import chunks_of
from schemas.families import ATOMIC, EXPERIENCE, SKILL, TOPIC
from schemas.records import Artifact


class Passage(NamedTuple):
    name: str
    lexical: str
    embedded: str


def passages_of(artifact: Artifact) -> list[Passage]:
    return PROJECTIONS[artifact.family](artifact)


def _joined(name: str, *texts: str | None) -> Passage:
    text = "\n".join(filter(None, texts))
    return Passage(name, text, text)


def _atomic(memory: Artifact) -> list[Passage]:
    texts = [("text", memory.content["text"]), *sorted(memory.layers.items())]
    # The kind is left out of the vector: it would pull all memories of one kind together.
    return [Passage(name, f"{memory.content['kind']}\n{text}", text) for name, text in texts]


def _topic(topic: Artifact) -> list[Passage]:
    chunks = enumerate(chunks_of(topic.content["detail"]), 1)
    heading = _joined("heading", topic.content["title"], topic.content["summary"])
    return [heading, *(_joined(f"detail {number}", chunk) for number, chunk in chunks)]


def _experience(experience: Artifact) -> list[Passage]:
    content = experience.content
    story = (content[key] for key in ("situation", "action", "outcome", "lesson"))
    signature = content["failure"]["signature"].values() if content["failure"] else ()
    return [_joined("text", *story, *signature)]


def _skill(skill: Artifact) -> list[Passage]:
    content = skill.content
    keys = "name", "description", "instructions", "license", "compatibility", "allowed_tools"
    metadata = chain.from_iterable(content["metadata"].items())
    return [_joined("text", *(content[key] for key in keys), *content["validation"], *metadata)]


PROJECTIONS: dict[str, Callable[[Artifact], list[Passage]]] = {
    ATOMIC.name: _atomic,
    TOPIC.name: _topic,
    EXPERIENCE.name: _experience,
    SKILL.name: _skill,
}
