"""What Lance leaves to us on a local disk: syncing, and locking."""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TURN_SECONDS = 2


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(paths: Iterable[Path]) -> None:
    """Sync each path, then the folders that name them."""
    paths = list(paths)
    for path in (*paths, *{path.parent for path in paths}):
        with _opened(path) as descriptor:
            os.fsync(descriptor)


def make_folder(folder: Path) -> None:
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    sync(missing)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Wait for other processes, but not for ever: one of them may have been suspended."""
    deadline = time.monotonic() + TURN_SECONDS
    with _opened(folder) as descriptor:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.001)
        yield
