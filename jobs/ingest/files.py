"""Which files a load reads, and how."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from jobs.ingest.delimited import table_pieces
from jobs.ingest.json_files import array_pieces, line_pieces
from jobs.ingest.parquet import parquet_pieces
from jobs.ingest.pieces import Piece
from jobs.ingest.rows import RowFormat
from jobs.ingest.sources import Source, sources_at
from schemas.errors import invalid

JSON_LINES = ".jsonl", ".ndjson"
DELIMITERS = {".csv": ",", ".tsv": "\t"}
ENDINGS = (*JSON_LINES, ".json", *DELIMITERS, ".parquet")
OTHER_ENCODINGS = "name the file's encoding, as in --encoding cp1252, gb18030 or utf-16"
NO_TEXT = "; if it is compressed, unpack it, and if it is Parquet, give a file that ends in .parquet"
ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*([{\]]|$)")  # unlike a title such as `[Draft]`
WORKBOOKS = ".xlsx", ".xls", ".ods", ".numbers"


def files_in(names: Iterable[str], remark: Callable[[str], None]) -> list[Source]:
    """A folder stands for the files below it that have a known ending, in the order of their names."""
    files = []
    for name in names:
        if isinstance(found := sources_at(name), Source):
            files.append(found)
            continue
        if not (known := sorted(file for file in found if file.suffix in ENDINGS)):
            raise invalid([], f"{name} holds no file that ends in {', '.join(ENDINGS)}")
        if others := [file.name for file in found if file.suffix not in ENDINGS]:
            remark(
                f"note: left out {len(others)} of the files in {name} for their endings, such as {min(others)}"
            )
        files += known
    return files


def pieces_of(file: Source, row_format: RowFormat, remark: Callable[[str], None]) -> Iterator[Piece]:
    """Where the ending does not say what a text file is, its first character does. It is read once."""
    if file.suffix == ".parquet":
        return parquet_pieces(file)
    if file.suffix in WORKBOOKS:
        raise invalid([], f"{file.name} is a workbook; save its sheet as CSV in UTF-8")
    remedy = OTHER_ENCODINGS + ("" if file.suffix in ENDINGS else NO_TEXT)
    rest, blank_lines, first = file.lines(row_format.encoding, remedy), 0, ""
    for first in rest:
        if first.strip():
            break
        blank_lines += 1
    if "\0" in first:
        raise invalid(
            [], f"{file.name} holds NUL bytes, as UTF-16 does; name its encoding, as in --encoding utf-16-le"
        )
    lines = itertools.chain(itertools.repeat("\n", blank_lines), [first], rest)
    opening, is_json = first.lstrip()[:1], file.suffix in (*JSON_LINES, ".json")
    if file.suffix not in DELIMITERS:
        if opening == "[" and (is_json or ARRAY_OF_OBJECTS.match(first)):
            return array_pieces(file.name, lines)
        if opening == "{" or is_json:
            return line_pieces(file.name, lines)
    return table_pieces(file.name, lines, row_format, DELIMITERS.get(file.suffix, ","), remark)
