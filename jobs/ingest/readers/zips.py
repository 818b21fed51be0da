"""The files in a zip. They are read where they lie, so a member's name is never a path on this machine."""

import functools
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from jobs.ingest.readers.sources import Source, check_expansion
from schemas.errors import invalid

ZIP = ".zip"
MAX_MEMBERS = 250_000
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_DEPTH = 2  # some exports come as a zip of zips
UNPACK = "unpack it, and give the folder"
ENCRYPTED = 0x1  # among a member's flags


class Zips:
    """Opens one zip and those inside it, which share its limits. `exits` closes them."""

    def __init__(self, outermost: Source, exits: ExitStack) -> None:
        self._outermost, self._exits = outermost, exits
        self._members = self._unpacked_bytes = 0

    def members(self, file: Source, depth: int) -> list[Source]:
        """Those that are not hidden. The outermost zip has a depth of 1."""
        if depth > MAX_DEPTH:
            raise invalid([], f"{file.name} is a zip nested more than {MAX_DEPTH} deep; {UNPACK}")
        try:
            packed = self._exits.enter_context(file.open_bytes() if depth == 1 else _copy_of(file))
            archive = ZipFile(packed, metadata_encoding="utf-8")  # macOS writes that without saying so
        except UnicodeDecodeError:
            raise invalid([], f"{file.name} has file names that are not UTF-8; {UNPACK}") from None
        except (OSError, BadZipFile, NotImplementedError, ValueError) as error:
            raise invalid([], f"cannot read {file.name} as a zip, so it may be cut short: {error}") from None
        self._members += len(archive.infolist())
        if self._members > MAX_MEMBERS:
            raise invalid([], f"{self._outermost.name} holds over {MAX_MEMBERS:,} files; {UNPACK}")
        return _in_one_folder(list(_sources(file.name, archive)), file.path.stem)

    def admit(self, members: list[Source]) -> None:
        """Call it with those that will be read. None can unpack to more than the size that it states."""
        self._unpacked_bytes += sum(member.size for member in members)
        if self._unpacked_bytes > MAX_UNPACKED_BYTES:
            raise invalid(
                [], f"{self._outermost.name} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB; {UNPACK}"
            )
        check_expansion(self._outermost.name, self._outermost.size, self._unpacked_bytes)


def _copy_of(member: Source) -> IO[bytes]:
    """Reading a zip takes seeks, and each of those would unpack it from its start."""
    with ExitStack() as exits, member.open() as packed:
        shutil.copyfileobj(packed, copy := exits.enter_context(tempfile.TemporaryFile()))
        exits.pop_all()
        return copy


def _sources(zip_name: str, archive: ZipFile) -> Iterator[Source]:
    for member in archive.infolist():
        *folders, name = re.split(r"[/\\]", member.filename)
        parts = [part for part in (*folders, name) if part not in ("", ".", "..")]
        if name in parts and not any(part.startswith(".") for part in parts):
            path = PurePosixPath(*parts)
            yield Source(
                f"{zip_name}/{path}", path, member.file_size, functools.partial(_open, archive, member)
            )


def _in_one_folder(members: list[Source], name: str) -> list[Source]:
    """As a desktop unpacks them: loose files get a folder of the zip's name, so that two zips' notes stay apart."""
    if len({member.path.parts[0] for member in members}) == 1 and len(members[0].path.parts) > 1:
        return members
    return [member._replace(path=name / member.path) for member in members]


def _open(archive: ZipFile, member: ZipInfo) -> IO[bytes]:
    if member.flag_bits & ENCRYPTED:
        raise BadZipFile(f"it has a password; {UNPACK}")
    # Python unpacks the other methods without a bound on the size.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise BadZipFile(f"it is compressed by another method than Deflate; {UNPACK}")
    try:
        return archive.open(member)
    except (NotImplementedError, ValueError) as error:
        raise BadZipFile(error) from None
