"""A file to load: on this machine, on S3, in a zip or on standard input."""

import functools
import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile

from jobs.ingest.pieces import Location
from schemas.errors import invalid

S3 = "s3://"
GZIP = ".gz"
MAX_LINE_CHARACTERS = 16 * 2**20  # above the largest valid row, even with every character escaped
MAX_EXPANSION = 500  # text shrinks to a tenth or so, and one repeated byte to a thousandth
HARMLESS_BYTES = 16 * 2**20  # however small they were packed


class Source(NamedTuple):
    name: str
    """For messages."""
    path: PurePosixPath
    """From the folder that was given, or else from the file's own, so that it stays when that folder moves."""
    size: int
    """0 for a pipe."""
    open_bytes: Callable[[], IO[bytes]]
    companions: tuple["Source", ...] = ()
    """Other files of its export, such as the list of users."""

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name.lower().removesuffix(GZIP)).suffix

    @property
    def is_gzipped(self) -> bool:
        return self.name.lower().endswith(GZIP)

    @contextmanager
    def open(self) -> Iterator[Any]:
        try:
            with self.open_bytes() as file:
                yield gzip.GzipFile(fileobj=file) if self.is_gzipped else file
        except (OSError, EOFError, zlib.error, BadZipFile) as error:
            raise invalid(
                [], f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}"
            ) from None

    def lines(self, encoding: str = "utf-8", remedy: str = "save it as UTF-8") -> Iterator[str]:
        """With CRLF and CR as LF. One that is too long comes in parts, of which `check_length` refuses the first."""
        number, characters, expands = 1, 0, self.is_gzipped and self.size > 0
        with self.open() as file:
            text = io.TextIOWrapper(file, encoding)
            try:
                while line := text.readline(MAX_LINE_CHARACTERS + 1):
                    if expands:
                        check_expansion(self.name, self.size, characters := characters + len(line))
                    yield line.removeprefix("\ufeff")
                    number += 1
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    number += error.object.count(b"\n", 0, error.start)
                raise Location(self.name, "line", number).refusal(
                    invalid([], f"is not {encoding.upper()}; {remedy}")
                ) from None


def check_length(line: str) -> str:
    if len(line) > MAX_LINE_CHARACTERS:
        raise invalid([], f"a line is longer than {MAX_LINE_CHARACTERS:,} characters; give one row on each")
    return line


def check_expansion(name: str, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(HARMLESS_BYTES, MAX_EXPANSION * packed_bytes):
        raise invalid(
            [], f"{name} unpacks to over {MAX_EXPANSION} times its size; if you trust it, unpack it yourself"
        )


def sources_at(name: str) -> Source | list[Source]:
    """A file, or the files below a folder that are not hidden."""
    if name == "-":
        return Source("standard input", PurePosixPath(), 0, lambda: sys.stdin.buffer)
    try:
        return _on_s3(name.rstrip("/")) if name.startswith(S3) else _on_disk(Path(name))
    except OSError as error:
        raise invalid([], f"cannot read {error.filename or name}: {error.strerror or error}") from None


def file_at(path: Path) -> Source:
    """For a reader that takes one file on this machine. A missing one is named when it is opened."""
    return Source(str(path), PurePosixPath(path.name), 0, lambda: path.open("rb"))


def _on_disk(path: Path) -> Source | list[Source]:
    def source(file: Path, folder: Path) -> Source:
        from_folder = PurePosixPath(folder_name, file.relative_to(folder))
        return Source(str(file), from_folder, file.stat().st_size, lambda: file.open("rb"))

    folder_name = (path if path.is_dir() else path.parent).resolve().name
    return (
        [source(file, path) for file in _visible_files(path)] if path.is_dir() else source(path, path.parent)
    )


def _visible_files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _on_s3(uri: str) -> Source | list[Source]:
    from cluster.store.objects import open_object, size_of, sizes_below

    def source(folder: str, path: str, size: int) -> Source:
        from_folder = PurePosixPath(folder.rpartition("/")[2], path)
        return Source(
            f"{folder}/{path}", from_folder, size, functools.partial(open_object, f"{folder}/{path}")
        )

    if (size := size_of(uri)) is not None:
        folder, _, name = uri.rpartition("/")
        return source(folder, name, size)
    return [source(uri, path, size) for path, size in sizes_below(uri).items() if "/." not in f"/{path}"]
