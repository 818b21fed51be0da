"""A file to load, on this machine, on S3 or on standard input."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from jobs.ingest.pieces import Location
from schemas.errors import invalid

S3 = "s3://"
GZIP = ".gz"
MAX_LINE_CHARACTERS = 16 * 2**20  # above the largest valid row, even with every character escaped
# Spark and its kin start the names of their own bookkeeping with `_`.
HIDDEN = ".", "_"


class Source(NamedTuple):
    name: str
    size: int
    """0 for a pipe."""

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name.lower().removesuffix(GZIP)).suffix

    @contextmanager
    def open(self) -> Iterator[Any]:
        try:
            with self._open_bytes() as file:
                yield gzip.GzipFile(fileobj=file) if self.name.lower().endswith(GZIP) else file
        except (OSError, EOFError, zlib.error) as error:
            raise invalid(
                [], f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}"
            ) from None

    def _open_bytes(self) -> IO[bytes]:
        if self.name.startswith(S3):
            from cluster.store.objects import open_object

            return open_object(self.name)
        return sys.stdin.buffer if self == STANDARD_INPUT else Path(self.name).open("rb")

    def lines(self, encoding: str = "utf-8", remedy: str = "save it as UTF-8") -> Iterator[str]:
        """With CRLF and CR as LF. One that is too long comes in parts, of which `check_length` refuses the first."""
        number = 1
        with self.open() as file:
            text = io.TextIOWrapper(file, encoding)
            try:
                while line := text.readline(MAX_LINE_CHARACTERS + 1):
                    yield line.removeprefix("\ufeff")
                    number += 1
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    number += error.object.count(b"\n", 0, error.start)
                raise Location(self.name, "line", number).refusal(
                    invalid([], f"is not {encoding.upper()}; {remedy}")
                ) from None


STANDARD_INPUT = Source("standard input", 0)


def check_length(line: str) -> str:
    if len(line) > MAX_LINE_CHARACTERS:
        raise invalid([], f"a line is longer than {MAX_LINE_CHARACTERS:,} characters; give one row on each")
    return line


def sources_at(name: str) -> Source | list[Source]:
    """A file, or the visible files below a folder."""
    if name == "-":
        return STANDARD_INPUT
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
    from cluster.store.objects import size_of, sizes_below

    if (size := size_of(uri := uri.rstrip("/"))) is not None:
        return Source(uri, size)
    return [
        Source(f"{uri}/{path}", size)
        for path, size in sizes_below(uri).items()
        if not any(part.startswith(HIDDEN) for part in path.split("/"))
    ]
