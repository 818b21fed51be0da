"""How a file is read: by its ending, or where that does not settle it, by how it starts."""

import itertools
import re
from collections.abc import Iterator

from jobs.ingest.pieces import Piece
from jobs.ingest.readers.delimited import LINES_BEFORE_THE_HEADER, is_table, table_pieces
from jobs.ingest.readers.documents import document_pieces
from jobs.ingest.readers.fences import FENCE
from jobs.ingest.readers.json_files import json_pieces
from jobs.ingest.readers.parquet import parquet_pieces
from jobs.ingest.readers.reading import Reading
from jobs.ingest.readers.sources import Source
from schemas.errors import invalid

JSON = ".jsonl", ".ndjson", ".json"
DELIMITERS = {".csv": ",", ".tsv": "\t"}
MARKDOWN = ".md", ".markdown", ".mdx"
TEXT = ".txt", ".text"
DOCUMENT_ENDINGS = (*MARKDOWN, *TEXT)
ENDINGS = (*JSON, *DELIMITERS, ".parquet", *DOCUMENT_ENDINGS)
REMEDIES = {
    (".xlsx", ".xls", ".ods", ".numbers"): "is a workbook; save its sheet as CSV in UTF-8",
    (".pdf", ".docx", ".doc", ".odt", ".rtf", ".html", ".htm"): "cannot be read; save it as Markdown or text",
    (".tar", ".tgz", ".7z", ".rar"): "is an archive, but no zip; unpack it, and give the folder",
}
OTHER_ENCODINGS = "name the file's encoding, as in --encoding cp1252, gb18030 or utf-16"
NO_TEXT = "; if it is compressed, unpack it, and if it is a zip or Parquet, give a file with that ending"
# Unlike a title such as `[Draft]`, or `[ ] a task`.
STARTS_AS_JSON = re.compile(r"""\s*+((\[\s*+){1,2}(\{|\]?\s*+$)|\{\s*+(["'}]|$))""")


def pieces_of(file: Source, reading: Reading) -> Iterator[Piece]:
    """The file is read once, so it may be a pipe."""
    if file.suffix == ".parquet":
        return parquet_pieces(file)
    for endings, remedy in REMEDIES.items():
        if file.suffix in endings:
            raise invalid([], f"{file.name} {remedy}")
    remedy = OTHER_ENCODINGS + ("" if file.suffix in ENDINGS else NO_TEXT)
    first, lines = _first_line(file.lines(reading.row_format.encoding, remedy))
    reading.skipped["empty files"] += not first
    if "\0" in first:
        raise invalid(
            [], f"{file.name} holds NUL bytes; if it is text, name its encoding, as in --encoding utf-16-le"
        )
    if file.suffix in MARKDOWN:
        return document_pieces(file, lines, is_markdown=True)
    if file.suffix in JSON or (file.suffix not in DELIMITERS and STARTS_AS_JSON.match(first)):
        return json_pieces(file, first, lines, reading)
    if file.suffix in TEXT:
        top = list(itertools.islice(lines, LINES_BEFORE_THE_HEADER + 1))
        lines = itertools.chain(top, lines)
        if not is_table(top, reading.row_format):
            return document_pieces(file, lines, is_markdown=False)
    likely = DELIMITERS.get(file.suffix, ",")
    return table_pieces(file.name, lines, reading.row_format, likely, reading.remark)


def _first_line(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first that is neither blank nor an opening fence, and all the lines again."""
    taken: list[Iterator[str]] = []
    first = ""
    for _ in ("before a fence", "after it"):
        blank_lines = 0
        while (first := next(lines, "")).isspace():
            blank_lines += 1
        taken += itertools.repeat("\n", blank_lines), iter([first])
        if not FENCE.fullmatch(first):
            break
    return first, itertools.chain(*taken, lines)
