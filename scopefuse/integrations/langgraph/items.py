"""An item as a memory: its value is in the metadata, and the text is what `query` can find."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langgraph.store.base import Item, PutOp, SearchItem, get_text_at_path

from scopefuse.client.encoding import as_stored, encoded
from scopefuse.client.errors import invalid_argument
from scopefuse.client.memories import Memory, NewMemory
from scopefuse.integrations.langgraph.naming import Namespace, id_of

VALUE = "metadata.value"
LISTS = "metadata.langgraph.lists"
TTL = "metadata.langgraph.ttl"
IS_AN_ITEM = {"metadata.langgraph.key": {"$exists": True}}
IS_INDEXED = {"metadata.langgraph.is_indexed": True}

WHOLE_VALUE = ["$"]
NOT_INDEXED = "(not indexed)"  # a memory must have a text
MOST_TEXT_BYTES = 256 * 2**10


class Stored(NamedTuple):
    namespace: Namespace
    memory: Memory
    score: float | None = None

    @property
    def ttl(self) -> float | None:
        """In minutes."""
        return self.memory.metadata["langgraph"]["ttl"]  # type: ignore[no-any-return]

    def item(self) -> Item:
        return Item(**self._arguments())

    def search_item(self) -> SearchItem:
        return SearchItem(**self._arguments(), score=self.score)

    def _arguments(self) -> dict[str, Any]:
        memory = self.memory
        # Refreshing a TTL moves `updated` too. `time` is that of the last put, but by the caller's clock.
        updated = max(memory.created, memory.time) if self.ttl and memory.time else memory.updated
        return {
            "namespace": self.namespace,
            "key": memory.metadata["langgraph"]["key"],
            "value": value_in(memory),
            "created_at": memory.created,
            "updated_at": updated,
        }


def value_in(memory: Memory) -> Any:
    return memory.metadata["value"]


def namespace_in(memory: Memory) -> Namespace:
    return tuple(memory.metadata["langgraph"]["namespace"])


def memory_for(put: PutOp, default_paths: Sequence[str]) -> NewMemory:
    if not isinstance(put.value, Mapping):
        raise invalid_argument("value", "must be a dictionary, such as {'text': 'A fact.'}")
    if not (put.ttl is None or (isinstance(put.ttl, int | float) and put.ttl > 0)):
        raise invalid_argument("ttl", "must be a number of minutes above 0, or None")
    value = json.loads(encoded(put.value, "value"))
    paths = default_paths if put.index is None else checked_paths(put.index or [], "index")
    text = _text_of(value, paths)
    facts = {
        "namespace": put.namespace,
        "key": put.key,
        "is_indexed": bool(text),
        "ttl": put.ttl,
        "lists": [name for name, field in value.items() if isinstance(field, list)],
    }
    return {
        "id": id_of(put.namespace, put.key),
        "text": text or NOT_INDEXED,
        "metadata": {"value": value, "langgraph": facts},
        "time": datetime.now(UTC),
        "ttl": put.ttl and put.ttl * 60,
    }


def checked_paths(paths: object, parameter: str) -> Sequence[str]:
    if not (isinstance(paths, list | tuple) and all(isinstance(path, str) for path in paths)):
        raise invalid_argument(parameter, "must be a list of paths, such as ['text', 'notes[*].title']")
    return paths


def _text_of(value: dict[str, Any], paths: Sequence[str]) -> str:
    lines: list[str] = []
    for path in paths:
        for text in get_text_at_path(value, path):
            # LangGraph gives a list or a dictionary as JSON, whose escapes would run into the words.
            field = text
            with suppress(ValueError, RecursionError):
                field = json.loads(text) if text.startswith(("{", "[")) else text
            lines += _lines_of(field)
    return as_stored("\n".join(lines)).encode(errors="replace")[:MOST_TEXT_BYTES].decode(errors="ignore")


def _lines_of(field: object, label: str = "") -> Iterator[str]:
    if isinstance(field, dict):
        for name, inner in field.items():
            yield from _lines_of(inner, f"{label}{name}: ")
    elif isinstance(field, list):
        for number, inner in enumerate(field):
            yield from _lines_of(inner, "" if number else label)
    elif field is not None:
        yield f"{label}{field}"
