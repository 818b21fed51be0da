"""Which files a load reads, and how."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from jobs.ingest.jsonl import jsonl_pieces
from jobs.ingest.parquet import parquet_pieces
from jobs.ingest.pieces import Piece
from schemas.errors import invalid

READERS: dict[str, Callable[[Path], Iterator[Piece]]] = {
    ".jsonl": jsonl_pieces,
    ".ndjson": jsonl_pieces,
    ".parquet": parquet_pieces,
}


def files_in(paths: Iterable[Path], remark: Callable[[str], None]) -> list[Path]:
    """A folder stands for the files below it that have a known ending, in the order of their names."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        found = sorted(_visible_files(path))
        if not (known := [file for file in found if file.suffix.lower() in READERS]):
            raise invalid([], f"{path} holds no file that ends in {', '.join(READERS)}")
        if others := [file for file in found if file.suffix.lower() not in READERS]:
            remark(
                f"note: left out {len(others)} of the files in {path} for their endings, such as {others[0]}"
            )
        files += known
    return files


def pieces_of(file: Path) -> Iterator[Piece]:
    return READERS.get(file.suffix.lower(), jsonl_pieces)(file)


def _visible_files(folder: Path) -> Iterator[Path]:
    """Spark and its kin start the names of their own bookkeeping with `_`."""

    def refuse(error: OSError) -> None:
        raise invalid([], f"cannot read {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        yield from (Path(parent, name) for name in names if not name.startswith((".", "_")))
