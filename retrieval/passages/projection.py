"""The texts that an artifact is found by. Stored tokens and vectors follow this order."""

from collections.abc import Callable
from itertools import chain, pairwise
from typing import Any, NamedTuple, Protocol

from retrieval.passages.chunks import chunks_of
from retrieval.passages.sentences import start_after
from schemas.families import ATOMIC, EXPERIENCE, SKILL, TOPIC
from schemas.storage.records import MemoryFacts

# In characters. A query's words may lie in several passages of an article, but a book holds any word somewhere.
MOST_MATCHED_WHOLE = 8192


class Passage(NamedTuple):
    name: str
    lexical: str
    to_embed: str


class HasTexts(Protocol):
    """What passages are made of: these fields of an `Artifact`."""

    family: str
    content: dict[str, Any]
    layers: dict[str, str]
    memory: MemoryFacts | None


def passages_of(artifact: HasTexts) -> list[Passage]:
    return PROJECTIONS[artifact.family](artifact)


def _joined(name: str, *texts: str | None) -> Passage:
    text = "\n".join(filter(None, texts))
    return Passage(name, text, text)


def passage_spans(memory: HasTexts) -> list[tuple[int, int]]:
    """Of a long memory's text. They are its passages from the second on."""
    ends = memory.memory.get("passage_ends", []) if memory.memory else []
    return [(start_after(memory.content["text"], last), end) for last, end in pairwise([0, *ends])]


def _atomic(memory: HasTexts) -> list[Passage]:
    kind, whole = memory.content["kind"], memory.content["text"]
    cut = [whole[start:end] for start, end in passage_spans(memory)] if memory.memory else []
    others = [*(("text", text) for text in cut), *sorted(memory.layers.items())]
    # The kind is left out of the vector: it would pull all memories of one kind together.
    opening = cut[0] if cut else whole
    main = Passage("text", f"{kind}\n{whole if len(whole) <= MOST_MATCHED_WHOLE else opening}", opening)
    return [main, *(Passage(name, f"{kind}\n{text}", text) for name, text in others)]


def _topic(topic: HasTexts) -> list[Passage]:
    chunks = enumerate(chunks_of(topic.content["detail"]), 1)
    heading = _joined("heading", topic.content["title"], topic.content["summary"])
    return [heading, *(_joined(f"detail {number}", chunk) for number, chunk in chunks)]


def _experience(experience: HasTexts) -> list[Passage]:
    content = experience.content
    story = (content[key] for key in ("situation", "action", "outcome", "lesson"))
    signature = content["failure"]["signature"].values() if content["failure"] else ()
    return [_joined("text", *story, *signature)]


def _skill(skill: HasTexts) -> list[Passage]:
    content = skill.content
    keys = "name", "description", "instructions", "license", "compatibility", "allowed_tools"
    metadata = chain.from_iterable(content["metadata"].items())
    return [_joined("text", *(content[key] for key in keys), *content["validation"], *metadata)]


PROJECTIONS: dict[str, Callable[[HasTexts], list[Passage]]] = {
    ATOMIC.name: _atomic,
    TOPIC.name: _topic,
    EXPERIENCE.name: _experience,
    SKILL.name: _skill,
}
