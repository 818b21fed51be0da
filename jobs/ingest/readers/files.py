"""Which files a load reads."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from jobs.ingest.readers.bundles import split_exports
from jobs.ingest.readers.formats import DOCUMENT_ENDINGS, ENDINGS
from jobs.ingest.readers.reading import Reading
from jobs.ingest.readers.sources import Source, sources_at
from jobs.ingest.readers.zips import ZIP, Zips
from schemas.errors import invalid


def files_in(names: Iterable[str], reading: Reading, exits: ExitStack) -> list[Source]:
    """A folder or a zip stands for the files in it that hold memories, in the order of their names."""
    files, named_before = list[Source](), set[Path]()
    for name in names:
        # A file that is named twice, such as once more in its folder, would say each of its turns twice.
        found = [(Path(file.name).absolute(), file) for file in _files_at(name, reading, exits)]
        files += (file for place, file in found if place not in named_before)
        named_before.update(place for place, _ in found)
    _check_threads(files)
    return files


def _check_threads(files: list[Source]) -> None:
    """A document's path is its thread, and its ids follow from it."""
    by_path: dict[PurePosixPath, Source] = {}
    for file in files:
        if file.suffix in DOCUMENT_ENDINGS and (first := by_path.setdefault(file.path, file)) is not file:
            reason = f"{first.name} and {file.name} would both be the thread {file.path}"
            raise invalid([], f"{reason}; give a folder that holds both, or rename one")


def _files_at(name: str, reading: Reading, exits: ExitStack) -> Iterable[Source]:
    if isinstance(found := sources_at(name), list):
        return _chosen(name, found, ENDINGS, reading)
    return _unzipped(found, Zips(found, exits), reading, 1) if found.suffix == ZIP else [found]


def _unzipped(file: Source, zips: Zips, reading: Reading, depth: int) -> Iterator[Source]:
    members = _chosen(file.name, zips.members(file, depth), (*ENDINGS, ZIP), reading)
    zips.admit(members)
    for member in members:
        yield from _unzipped(member, zips, reading, depth + 1) if member.suffix == ZIP else [member]


def _chosen(name: str, found: list[Source], endings: tuple[str, ...], reading: Reading) -> list[Source]:
    exported, others = split_exports(found)
    bookkeeping = set(filter(_is_bookkeeping, others))
    chosen = [file for file in exported + others if file.suffix in endings and file not in bookkeeping]
    if reading.row_format.scope_id is None or reading.row_format.wants_rows:
        # The user means rows, which can name their scopes. A document among them is likely their README.
        chosen = [file for file in chosen if file.suffix not in DOCUMENT_ENDINGS] or chosen
    if not chosen:
        but = f", but only others such as {found[0].name}" if found else ""
        raise invalid([], f"{name} holds no file that ends in {', '.join(endings)}{but}")
    if left_out := {file.name for file in found} - {file.name for file in (*chosen, *bookkeeping)}:
        reading.remark(f"note: left out {len(left_out):,} of the files in {name}, such as {min(left_out)}")
    return sorted(chosen, key=lambda file: file.name)


def _is_bookkeeping(file: Source) -> bool:
    """Spark and its kin start the names of theirs with `_`."""
    return file.suffix not in DOCUMENT_ENDINGS and any(part.startswith("_") for part in file.path.parts[1:])
