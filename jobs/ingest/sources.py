"""A file to load, on this machine or on S3."""

import functools
import io
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import pyarrow.fs

from schemas.errors import invalid

S3 = "s3://"
# Spark and its kin start the names of their own bookkeeping with `_`.
HIDDEN = ".", "_"


class Source(NamedTuple):
    name: str
    size: int
    """0 for a pipe."""

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def open(self) -> IO[bytes]:
        if self.name.startswith(S3):
            return io.BufferedReader(_s3().open_input_file(self.name.removeprefix(S3)))
        return Path(self.name).open("rb")


def sources_at(name: str) -> Source | list[Source]:
    """A file, or the visible files below a folder."""
    try:
        return _on_s3(name) if name.startswith(S3) else _on_disk(Path(name))
    except OSError as error:
        raise invalid([], f"cannot read {error.filename or name}: {error.strerror or error}") from None


def _on_disk(path: Path) -> Source | list[Source]:
    def sized(file: Path) -> Source:
        return Source(str(file), file.stat().st_size)

    return list(map(sized, _visible_files(path))) if path.is_dir() else sized(path)


def _visible_files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(HIDDEN)]
        yield from (Path(parent, name) for name in names if not name.startswith(HIDDEN))


def _on_s3(uri: str) -> Source | list[Source]:
    path = uri.removeprefix(S3).rstrip("/")
    if (info := _s3().get_file_info(path)).is_file:
        return Source(uri, info.size)
    return [
        Source(S3 + info.path, info.size)
        for info in _s3().get_file_info(pyarrow.fs.FileSelector(path, recursive=True))
        if info.is_file
        and not any(part.startswith(HIDDEN) for part in info.path.removeprefix(path).split("/"))
    ]


@functools.cache
def _s3() -> pyarrow.fs.S3FileSystem:
    from cluster.store.bucket import endpoint, region

    return pyarrow.fs.S3FileSystem(region=region(), endpoint_override=endpoint())
