"""The texts that an artifact is found by. Stored tokens and vectors follow this order."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

from retrieval.chunks import chunks_of
from schemas.families import ATOMIC, EXPERIENCE, SKILL, TOPIC

Content = dict[str, Any]


class Passage(NamedTuple):
    lexical: str
    embedded: str


def passages_of(family: str, content: Content) -> list[Passage]:
    return PROJECTIONS[family](content)


def _joined(*texts: str | None) -> Passage:
    text = "\n".join(filter(None, texts))
    return Passage(text, text)


def _atomic(content: Content) -> list[Passage]:
    # The kind is left out of the vector: it would pull all memories of one kind together.
    return [Passage(f"{content['kind']}\n{content['text']}", content["text"])]


def _topic(content: Content) -> list[Passage]:
    return [_joined(content["title"], content["summary"]), *map(_joined, chunks_of(content["detail"]))]


def _experience(content: Content) -> list[Passage]:
    signature = content["failure"]["signature"].values() if content["failure"] else ()
    return [_joined(*(content[key] for key in ("situation", "action", "outcome", "lesson")), *signature)]


def _skill(content: Content) -> list[Passage]:
    keys = "name", "description", "instructions", "license", "compatibility", "allowed_tools"
    metadata = chain.from_iterable(content["metadata"].items())
    return [_joined(*(content[key] for key in keys), *content["validation"], *metadata)]


PROJECTIONS: dict[str, Callable[[Content], list[Passage]]] = {
    ATOMIC.name: _atomic,
    TOPIC.name: _topic,
    EXPERIENCE.name: _experience,
    SKILL.name: _skill,
}
