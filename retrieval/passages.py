"""The texts that an artifact is found by. Stored tokens and vectors follow this order."""

from typing import Any, NamedTuple


class Passage(NamedTuple):
    lexical: str
    embedded: str


def passages_of(content: dict[str, Any]) -> list[Passage]:
    # The kind is left out of the vector: it would pull all memories of one kind together.
    return [Passage(f"{content['kind']}\n{content['text']}", content["text"])]
