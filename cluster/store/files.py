"""A place on a local disk."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

TURN_SECONDS = 2


class Folder:
    options = None
    is_local = True

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._path = Path(uri)

    def below(self, name: str) -> Self:
        return type(self)(str(self._path / name))

    def has(self, name: str) -> bool:
        return os.access(f"{self.uri}/{name}", os.F_OK)  # a Path takes longer to build than the file to probe

    def listing(self, folder: str = "") -> dict[str, float]:
        times = {}
        with suppress(FileNotFoundError), os.scandir(self._path / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    times[entry.name] = entry.stat().st_mtime
        return times

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def delete(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)

    def delete_all(self) -> None:
        while self._path.exists():
            with suppress(FileNotFoundError):  # another process is at it too
                shutil.rmtree(self._path)
        _sync([self._path])

    def sync(self, names: Iterable[str]) -> None:
        _sync(self._path / name for name in names)

    def prepare_for_writing(self) -> None:
        missing = [path for path in (self._path, *self._path.parents) if not path.exists()]
        self._path.mkdir(parents=True, exist_ok=True)
        _sync(missing)
        if not os.access(self._path, os.W_OK):
            raise PermissionError("the folder is not writable")

    @contextmanager
    def locked(self) -> Iterator[None]:
        with _opened(self._path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    @contextmanager
    def turn(self, insists: bool) -> Iterator[None]:
        """Every writer takes the lock, since it costs nothing."""
        deadline = time.monotonic() + TURN_SECONDS
        with _opened(self._path) as descriptor:
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.001)
            yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(paths: Iterable[Path]) -> None:
    """Each path, then the folders that name them."""
    paths = list(paths)
    for path in (*paths, *{path.parent for path in paths}):
        with suppress(FileNotFoundError), _opened(path) as descriptor:
            os.fsync(descriptor)
