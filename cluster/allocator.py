"""Making the allocators give freed memory back, so that a replica's resident size follows its cache."""

import ctypes
import platform
import threading
from collections.abc import Callable

import pyarrow as pa

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
LARGEST_MMAP_THRESHOLD = 32 * 2**20  # glibc refuses more
SMALLEST_MMAP_THRESHOLD = 2**20  # or an ordinary search would map and unmap its arrays
SHARE_BETWEEN_TRIMS = 1 / 16


class _Trimmer:
    def __init__(self) -> None:
        self._freed = self._interval = 0
        self._is_due = threading.Event()

    def start(self, trim: Callable[[], object], interval: int) -> None:
        def loop() -> None:
            while self._is_due.wait():
                self._is_due.clear()
                trim()

        self._interval = interval
        threading.Thread(target=loop, name="trim", daemon=True).start()

    def note_freed(self, nbytes: int) -> None:
        self._freed += nbytes
        if self._freed > self._interval:
            self._freed = 0
            self._is_due.set()


_TRIMMER = _Trimmer()
note_freed = _TRIMMER.note_freed


def return_freed_memory(cache_bytes: int) -> None:
    """For a process of our own, once. Only glibc needs it, and has the calls."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    pa.set_memory_pool(pa.system_memory_pool())  # so that Arrow reuses what NumPy and Lance have freed
    # Left alone, the thresholds rise until each thread's arena keeps 64 MiB that `malloc_trim` cannot reach.
    threshold = min(max(cache_bytes // 64, SMALLEST_MMAP_THRESHOLD), LARGEST_MMAP_THRESHOLD)
    libc.mallopt(M_MMAP_THRESHOLD, threshold)
    libc.mallopt(M_TRIM_THRESHOLD, 2 * threshold)
    _TRIMMER.start(lambda: libc.malloc_trim(0), max(int(cache_bytes * SHARE_BETWEEN_TRIMS), threshold))
