"""Making the allocators give freed memory back, so that a replica's resident size follows its cache."""

import ctypes
import gc
import platform
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
LARGEST_MMAP_THRESHOLD = 32 * 2**20  # glibc refuses more
SMALLEST_CACHE_BYTES = 64 * 2**20  # below it, the shares would make ordinary searches pay
SHARE_BETWEEN_TRIMS = 1 / 16
SHARE_LEFT_IN_CYCLES = 1 / 8


class Reclaimer:
    """A failed request's traceback can hold an evicted scope in a cycle, and the collector counts no bytes."""

    def __init__(self) -> None:
        self._freed = self._cache_bytes = self._in_use = 0
        self._evicted: dict[int, tuple[weakref.ref[object], int]] = {}  # by id, those that are still alive
        self._is_due = threading.Event()

    def start(self, trim: Callable[[], object], cache_bytes: int) -> None:
        def loop() -> None:
            while self._is_due.wait():
                self._is_due.clear()
                self.collect_beyond(cache_bytes * SHARE_LEFT_IN_CYCLES)
                trim()

        self._cache_bytes = cache_bytes
        threading.Thread(target=loop, name="trim", daemon=True).start()

    def note_evicted(self, value: object, nbytes: int) -> None:
        key = id(value)
        with suppress(TypeError):  # no request holds a value that cannot be watched
            self._evicted[key] = weakref.ref(value, lambda _: self._evicted.pop(key, None)), nbytes

    def note_freed(self, nbytes: int) -> None:
        self._freed += nbytes
        if self._freed > self._cache_bytes * SHARE_BETWEEN_TRIMS:
            self._freed = 0
            self._is_due.set()

    def collect_beyond(self, nbytes: float) -> None:
        """What outlived the last collection is in use, and no reason for another."""
        self._in_use = min(self._in_use, alive := self._alive_bytes())
        if alive - self._in_use > nbytes:
            gc.collect()
            self._in_use = self._alive_bytes()

    def _alive_bytes(self) -> int:
        return sum(nbytes for _, nbytes in self._evicted.copy().values())


RECLAIMER = Reclaimer()
note_freed = RECLAIMER.note_freed


def return_freed_memory(cache_bytes: int) -> None:
    """For a process of our own, once. Only glibc needs it, and has the calls."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc, cache_bytes = ctypes.CDLL(None), max(cache_bytes, SMALLEST_CACHE_BYTES)
    pa.set_memory_pool(pa.system_memory_pool())  # so that Arrow reuses what NumPy and Lance have freed
    # Left alone, the thresholds rise until each thread's arena keeps 64 MiB that `malloc_trim` cannot reach.
    threshold = min(cache_bytes // 64, LARGEST_MMAP_THRESHOLD)
    libc.mallopt(M_MMAP_THRESHOLD, threshold)
    libc.mallopt(M_TRIM_THRESHOLD, 2 * threshold)
    gc.freeze()  # so that a collection does not walk the imported modules
    RECLAIMER.start(lambda: libc.malloc_trim(0), cache_bytes)
