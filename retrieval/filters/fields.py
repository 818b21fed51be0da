"""The columns of some fields of many memories, and which of the memories pass a condition."""

import functools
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
    "time_text": lambda memory: memory.context["time"] if memory.memory_facts()["has_time"] else None,
}


class FieldColumns:
    """Its holder numbers the rows."""

    def __init__(self, fields: Iterable[FieldPath] = ()) -> None:
        self.columns = {field: Column() for field in fields}

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in list(self.columns.values()))

    def add(self, rows: Sequence[int], memories: Sequence[Artifact]) -> None:
        root = _Key()
        for (name, *keys), column in self.columns.items() if memories else ():
            if keys:
                functools.reduce(_Key.below, keys, root).column = column
            else:
                column.add(rows, list(map(READERS[name], memories)))
        if root.keys:
            for row, memory in zip(rows, memories, strict=True):
                root.visit(row, memory.metadata)
            root.flush()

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


class _Key:
    """The wanted paths as a tree, so that metadata is walked once however many there are."""

    def __init__(self) -> None:
        self.keys: dict[str, _Key] = {}
        self.column: Column | None = None
        self._rows: list[int] = []
        self._values: list[Any] = []

    def below(self, key: str) -> "_Key":
        return self.keys.setdefault(key, _Key())

    def visit(self, row: int, value: Any) -> None:
        if type(value) is list:
            for element in value:
                if type(element) in (dict, list):
                    self.visit(row, element)
        elif type(value) is dict:
            for key in self.keys.keys() & value.keys():
                if (child := self.keys[key]).column:
                    child._rows.append(row)
                    child._values.append([None] if value[key] is None else value[key])
                if child.keys:
                    child.visit(row, value[key])

    def flush(self) -> None:
        if self.column and self._rows:
            self.column.add(self._rows, self._values)
        for child in self.keys.values():
            child.flush()
