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
SMALLEST_CACHE_BYTES = 64 * 2**20  # below it, ordinary searches would set off trims
TRIM_AFTER_SHARE = 1 / 16  # of the cache's size, freed since the last trim
ROWS_WORTH_A_TRIM = 5000  # decoding them takes far longer than the trim
COLLECT_AFTER_SHARE = 1 / 8  # of the cache's size, evicted but still alive


class Reclaimer:
    """Runs the garbage collector and trims the heap in the background, by the bytes that caches have evicted.

    A failed request's traceback can hold an evicted scope in a cycle, and Python's collector counts no bytes.
    """

    def __init__(self) -> None:
        self._freed = self._cache_bytes = self._in_use = 0
        self._evicted: dict[int, tuple[weakref.ref[object], int]] = {}  # by id, those that are still alive
        self._is_due = threading.Event()

    def start(self, trim: Callable[[], object], cache_bytes: int) -> None:
        def loop() -> None:
            while self._is_due.wait():
                self._is_due.clear()
                self.collect_beyond(cache_bytes * COLLECT_AFTER_SHARE)
                trim()

        self._cache_bytes = cache_bytes
        threading.Thread(target=loop, name="trim", daemon=True).start()

    def note_evicted(self, value: object, nbytes: int) -> None:
        key = id(value)
        with suppress(TypeError):  # a value without weak references is none that a request holds
            self._evicted[key] = weakref.ref(value, lambda _: self._evicted.pop(key, None)), nbytes

    def note_freed(self, nbytes: int) -> None:
        self._freed += nbytes
        if self._freed > self._cache_bytes * TRIM_AFTER_SHARE:
            self._freed = 0
            self._is_due.set()

    def note_decoded(self, rows: int) -> None:
        """After a whole scope has been decoded, and little of it kept."""
        if rows >= ROWS_WORTH_A_TRIM:
            self._is_due.set()

    def collect_beyond(self, nbytes: float) -> None:
        """Collects if more evicted bytes than this are alive, not counting those that outlived the last collection."""
        self._in_use = min(self._in_use, alive := self._alive_bytes())
        if alive - self._in_use > nbytes:
            gc.collect()
            self._in_use = self._alive_bytes()

    def _alive_bytes(self) -> int:
        return sum(nbytes for _, nbytes in self._evicted.copy().values())


RECLAIMER = Reclaimer()
note_freed, note_decoded = RECLAIMER.note_freed, RECLAIMER.note_decoded


def return_freed_memory(cache_bytes: int) -> None:
    """Changes the whole process, so only a replica or a worker calls it, once. Does nothing without glibc."""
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
