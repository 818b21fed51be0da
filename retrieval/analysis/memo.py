"""Remembering the analyses of short texts, in bounded memory."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """Starts afresh when its values' estimated bytes pass the bound. Threads may share it."""

    def __init__(self, compute: Callable[[Key], Value], size: Callable[[Value], int], max_bytes: int) -> None:
        self._compute, self._size, self._max_bytes = compute, size, max_bytes
        self._nbytes = 0

    def __missing__(self, key: Key) -> Value:
        if self._nbytes > self._max_bytes:
            self._nbytes = 0
            self.clear()
        value = self[key] = self._compute(key)
        self._nbytes += self._size(value)
        return value
