"""The files that jobs write for their users."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path

from schemas.errors import SetupError, invalid


class CannotWrite(SetupError):
    """The output file failed. Not an `OSError`, which the code that reads the store would blame on the store."""

    @classmethod
    @contextmanager
    def on_failure(cls) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise cls(f"cannot write the file of --out: {error.strerror or error}") from None


def require_new_file(out: Path) -> None:
    if out.exists() or not out.parent.is_dir():
        raise invalid(["--out"], f"{out} must be a new file in an existing folder")


@contextmanager
def new_file(out: Path) -> Iterator[BufferedRandom]:
    """Writes atomically: the file appears once it is complete and synced, and replaces no other."""
    require_new_file(out)
    descriptor, name = tempfile.mkstemp(dir=out.parent, prefix=f".{out.name}-")
    try:
        with os.fdopen(descriptor, "w+b") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        out.touch(exist_ok=False)  # a hard link would do both steps at once, but many mounts have none
        Path(name).replace(out)
    finally:
        Path(name).unlink(missing_ok=True)
    with suppress(OSError):  # not every mount syncs a folder
        folder = os.open(out.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
