"""Which files a load reads, and how."""

from collections.abc import Callable, Iterable, Iterator

from jobs.ingest.jsonl import jsonl_pieces
from jobs.ingest.parquet import parquet_pieces
from jobs.ingest.pieces import Piece
from jobs.ingest.sources import Source, sources_at
from schemas.errors import invalid

READERS: dict[str, Callable[[Source], Iterator[Piece]]] = {
    ".jsonl": jsonl_pieces,
    ".ndjson": jsonl_pieces,
    ".parquet": parquet_pieces,
}


def files_in(names: Iterable[str], remark: Callable[[str], None]) -> list[Source]:
    """A folder stands for the files below it that have a known ending, in the order of their names."""
    files = []
    for name in names:
        if isinstance(found := sources_at(name), Source):
            files.append(found)
            continue
        if not (known := sorted(file for file in found if file.suffix in READERS)):
            raise invalid([], f"{name} holds no file that ends in {', '.join(READERS)}")
        if others := [file.name for file in found if file.suffix not in READERS]:
            remark(
                f"note: left out {len(others)} of the files in {name} for their endings, such as {min(others)}"
            )
        files += known
    return files


def pieces_of(file: Source) -> Iterator[Piece]:
    return READERS.get(file.suffix, jsonl_pieces)(file)
