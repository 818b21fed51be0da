"""Reading labels: BEIR's table of a query, a record and a grade, or TREC's lines of four words."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jobs.ingest.pieces import Location
from jobs.ingest.readers.delimited import BLANK, LINES_BEFORE_THE_HEADER, RULE
from jobs.ingest.readers.fences import FENCE
from jobs.ingest.readers.sources import file_at
from schemas.errors import invalid
from schemas.fields import artifact_id_of

DELIMITERS = "\t;,| "
HEADINGS = (
    "q(uery)?(id)?",
    "(corpus|doc|document|record|memory|d|p)(id|no)?",
    "score|grade|label|rel(evance)?",
)
TREC_ITERATIONS = "0", "Q0"
EXPECTED = "must hold a query's id, a record's id and a whole grade, separated by tabs"


class _Layout(NamedTuple):
    delimiter: str
    columns: list[int]
    """Of the query, the record and the grade."""
    width: int
    header_lines: int


def read_qrels(file: Path) -> dict[str, dict[str, int]]:
    """Each query's grades, by record."""
    numbered = enumerate(file_at(file).lines(), 1)
    lines = [(number, line) for number, line in numbered if not _is_filler(line)]
    layout = _layout([line for _, line in lines[: LINES_BEFORE_THE_HEADER + 1]])
    header = lines[layout.header_lines - 1][1] if layout.header_lines else None
    labels: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for number, line in lines[layout.header_lines :]:
        if label := _label(_cells(line, layout.delimiter), layout):
            labels[label[0]][artifact_id_of(label[1])] = label[2]
        elif line != header:  # files get joined, each with its header
            reason = f"{EXPECTED}, but holds {line.strip()!r:.100}"
            raise Location(str(file), "line", number).refusal(invalid([], reason))
    if not labels:
        raise invalid([], f"{file} holds no label")
    return dict(labels)


def _is_filler(line: str) -> bool:
    return any(pattern.fullmatch(line) for pattern in (BLANK, FENCE, RULE))


def _layout(top: list[str]) -> _Layout:
    """By a header with known names, which may have a title above it, or else by the first line."""
    for count, line in enumerate(top, 1):
        for delimiter in DELIMITERS:
            names = [re.sub(r"[\s_-]", "", cell).lower() for cell in _cells(line, delimiter)]
            found = [
                [n for n, name in enumerate(names) if re.fullmatch(heading, name)] for heading in HEADINGS
            ]
            if all(found):
                return _Layout(delimiter, [columns[0] for columns in found], len(names), count)
    return next(_unnamed_layouts(top[0] if top else ""), _Layout("\t", [0, 1, 2], 3, 0))


def _unnamed_layouts(first_line: str) -> Iterator[_Layout]:
    for delimiter in DELIMITERS:
        match _cells(first_line, delimiter):
            case [_, _, grade]:
                yield _Layout(delimiter, [0, 1, 2], 3, header_lines=int(grade[:1].isalpha()))
            case [_, iteration, _, _] if iteration in TREC_ITERATIONS:
                yield _Layout(delimiter, [0, 2, 3], 4, header_lines=0)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
    except (csv.Error, StopIteration):
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _label(cells: list[str], layout: _Layout) -> tuple[str, str, int] | None:
    if not max(layout.columns) < len(cells) <= layout.width:
        return None
    query_id, record_id, text = (cells[column] for column in layout.columns)
    if not (query_id and record_id) or (grade := _grade(text)) is None:
        return None
    return query_id, record_id, grade


def _grade(text: str) -> int | None:
    """Grades are small, so a point in one marks no thousands."""
    try:
        grade = float(text.replace(",", "."))
    except ValueError:
        return None
    return int(grade) if grade.is_integer() else None
