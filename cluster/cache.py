"""A least-recently-used cache, bounded in bytes."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Value = TypeVar("Value")

ENTRY_BYTES = 4096  # what an empty entry costs, so that empty scopes cannot pile up for free
# Their own threads, so that a warm scope's few new rows never wait behind cold scopes.
_LOADING_THREADS = ThreadPoolExecutor(4, "load")


def in_loading_thread(load: Callable[..., Value], *arguments: object) -> asyncio.Future[Value]:
    return asyncio.get_running_loop().run_in_executor(_LOADING_THREADS, load, *arguments)


class Cache(Generic[Value]):
    """Safe to share between threads. The entry used last is kept even if it alone exceeds the bound."""

    def __init__(self, max_bytes: int) -> None:
        self.nbytes = 0
        self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable, create: Callable[[], Value]) -> Value:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            else:
                self._store(key, create(), 0)
            return self._entries[key][0]

    def peek(self, key: Hashable) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Value, nbytes: int) -> None:
        with self._lock:
            self._store(key, value, nbytes)

    def _store(self, key: Hashable, value: Value, nbytes: int) -> None:
        if key in self._entries:
            self.nbytes -= self._entries.pop(key)[1]
        self._entries[key] = value, nbytes + ENTRY_BYTES
        self.nbytes += nbytes + ENTRY_BYTES
        while self.nbytes > self._max_bytes and len(self._entries) > 1:
            _, (_, freed) = self._entries.popitem(last=False)
            self.nbytes -= freed
