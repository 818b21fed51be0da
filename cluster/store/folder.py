"""Storage on a local disk."""

import copy
import errno
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from cluster.store.write_failures import WriteProbe

TURN_SECONDS = 2
PROBE_BYTES = 2**20
TABLE_FOLDERS = ("", "data", "_versions", "_transactions")


class Folder:
    options = None
    is_local = True

    def __init__(self, uri: str) -> None:
        # Lance would take `link/..` for the folder that holds the link.
        self.uri = os.path.realpath(uri) if ".." in Path(uri).parts else uri
        self._path = Path(self.uri)
        self.lasting_access: dict[str, Any] = {}
        self.write_probe = WriteProbe(self._try_writing)

    def below(self, name: str) -> Self:
        inner = copy.copy(self)
        inner._path = self._path / name
        inner.uri = str(inner._path)
        return inner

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

    def delete(self, *names: str) -> None:
        for name in names:
            (self._path / name).unlink(missing_ok=True)

    def delete_all(self) -> None:
        while self._path.exists():
            with suppress(FileNotFoundError):  # another process is at it too
                shutil.rmtree(self._path)
        _sync([self._path])

    def abort_dead_uploads(self, idle_seconds: float) -> None:
        """An unfinished file is listed like any other."""

    def sync(self, names: Iterable[str]) -> None:
        _sync(self._path / name for name in names)

    def prepare_for_writing(self) -> None:
        missing = [path for path in (self._path, *self._path.parents) if not path.exists()]
        self._path.mkdir(parents=True, exist_ok=True)
        _sync(missing)
        if not os.access(self._path, os.W_OK):
            raise PermissionError("the folder is not writable")

    def _try_writing(self) -> None:
        with tempfile.TemporaryFile(dir=self._path, prefix=".probe-") as file:
            file.write(bytes(PROBE_BYTES))
        # A command that ran as another user may have left folders that are closed to this one.
        for table in (name for name in self.listing() if name.endswith(".lance")):
            for folder in (f"{self.uri}/{table}/{name}" for name in TABLE_FOLDERS):
                if not os.access(folder, os.W_OK) and os.access(folder, os.F_OK):
                    raise OSError(errno.EACCES, os.strerror(errno.EACCES), folder)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with _opened(self._path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    @contextmanager
    def turn(self, takes_lock: bool) -> Iterator[None]:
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
