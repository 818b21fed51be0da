"""The columns of some fields of many memories, and which of the memories pass a condition."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from retrieval.filters.columns import Column, Mask
from schemas.api.where import Comparison, Condition, FieldPath
from schemas.fields import microseconds, tag_key
from schemas.storage.records import Artifact

MOST_COLUMNS = 300  # above one filter's; their holder then starts again with those that it needs

READERS: dict[str, Callable[[Artifact], Any]] = {
    "id": lambda memory: memory.memory_id,
    "kind": lambda memory: memory.content["kind"],
    "tags": lambda memory: list(map(tag_key, memory.tags)) or None,
    "thread": lambda memory: memory.context.get("thread"),
    "position": lambda memory: memory.context.get("position"),
    "author": lambda memory: memory.context.get("author"),
    "time": lambda memory: microseconds(memory.context["time"]),
    "created": lambda memory: microseconds(memory.created),
    "updated": lambda memory: microseconds(memory.updated),
    "expires": lambda memory: memory.expires and memory.expiry,
    "metadata": lambda memory: memory.metadata,
}


class FieldColumns:
    """Its holder numbers the rows."""

    def __init__(self, fields: Iterable[FieldPath] = ()) -> None:
        self.columns = {field: Column() for field in fields}

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in list(self.columns.values()))

    def add(self, rows: Sequence[int], memories: Sequence[Artifact]) -> None:
        for (name, *keys), column in self.columns.items():
            values = list(map(READERS[name], memories))
            for key in keys:
                values = [_below(value, key) for value in values]
            column.add(rows, values)

    def passing(self, condition: Condition, size: int) -> Mask:
        if isinstance(condition, Comparison):
            return self.columns[condition.field].passing(condition, size)
        first, *others = condition.parts
        rows = self.passing(first, size)
        for part in others:
            (np.logical_and if condition.holding == "all" else np.logical_or)(
                rows, self.passing(part, size), rows
            )
        return ~rows if condition.holding == "none" else rows


def _below(value: Any, key: str) -> Any:
    if type(value) is list:
        return [_below(element, key) for element in value] or None
    return value.get(key) if type(value) is dict else None
