"""A least-recently-used cache, bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from cluster.concurrency.allocator import RECLAIMER, note_freed

Value = TypeVar("Value")
Reserve = Callable[[int], None]
"""Reserves the total bytes that a load needs so far. It may block until earlier loads end."""

ENTRY_BYTES = 4096  # what an empty entry costs, so that empty scopes cannot pile up for free
SHARE_FOR_LOADS = 1 / 2  # beyond it, only the oldest load and small ones go on
SHARE_OF_A_SMALL_LOAD = 1 / 16


class Cache(Generic[Value]):
    """Safe to share between threads. The entry put last is kept even if it alone exceeds the bound."""

    def __init__(self, max_bytes: int) -> None:
        self.nbytes = 0
        self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._in_use: WeakValueDictionary[Hashable, Value] = WeakValueDictionary()
        self._reserved: dict[object, int] = {}  # by load, the oldest first
        self._lock = threading.Condition()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable, create: Callable[[], Value]) -> Value:
        """On a miss, callers share one created value while any holds it. Only `put` adds it to the cache."""
        with self._lock:
            if (value := self.peek(key)) is None and (value := self._in_use.get(key)) is None:
                value = self._in_use[key] = create()
            return value

    def peek(self, key: Hashable) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Value, nbytes: int) -> None:
        with self._lock:
            self.discard(key)
            self._entries[key] = value, nbytes + ENTRY_BYTES
            self.nbytes += nbytes + ENTRY_BYTES
            evicted = self._evict(keeping=1)
        _free(evicted)

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self.nbytes -= self._entries.pop(key, (None, 0))[1]

    @contextmanager
    def reserving(self) -> Iterator[Reserve]:
        """Lets a thread evict entries while it loads a value, so that memory stays bounded before the `put`."""
        load = object()

        def may_take(nbytes: int) -> bool:
            total = sum(self._reserved.values()) - self._reserved[load] + nbytes
            return (
                nbytes <= self._max_bytes * SHARE_OF_A_SMALL_LOAD
                or total <= self._max_bytes * SHARE_FOR_LOADS
                or next(iter(self._reserved)) is load
            )

        def reserve(nbytes: int) -> None:
            if nbytes <= 0:
                return
            with self._lock:
                self._reserved.setdefault(load, 0)
                self._lock.wait_for(lambda: may_take(nbytes))
                self._reserved[load] = nbytes
                evicted = self._evict(keeping=0)
            _free(evicted)

        try:
            yield reserve
        finally:
            with self._lock:
                note_freed(self._reserved.pop(load, 0))
                self._lock.notify_all()

    def _evict(self, keeping: int) -> list[tuple[Value, int]]:
        evicted, room = [], self._max_bytes - sum(self._reserved.values())
        while self.nbytes > room and len(self._entries) > keeping:
            evicted.append(entry := self._entries.popitem(last=False)[1])
            self.nbytes -= entry[1]
            RECLAIMER.note_evicted(*entry)
        return evicted


def _free(evicted: list[tuple[Value, int]]) -> None:
    """Outside the lock, since freeing many objects takes a while."""
    if nbytes := sum(nbytes for _, nbytes in evicted):
        evicted.clear()
        note_freed(nbytes)
