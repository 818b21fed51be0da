"""Reading CSV and TSV, as the rows that JSON would give."""

import ast
import csv
import itertools
import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from jobs.ingest.pieces import PIECE_BYTES, Piece, Place, Values
from jobs.ingest.sources import MAX_LINE_CHARACTERS, check_length
from jobs.packing import packed
from schemas.errors import ScopefuseError, invalid
from schemas.rows import RowFormat, column_name

DELIMITERS = ",;\t|"
LINES_BEFORE_THE_HEADER = 50  # at most
NESTED_FIELDS = ("tags", "validation", "metadata", "layers", "failure", "package")
SEPARATORS = {"tags": re.compile(r"[,;|，；、\n]"), "validation": re.compile("\n")}
WHOLE_NUMBER = re.compile(r"([0-9]{1,18})([.,]0*)?")


class _Header(NamedTuple):
    number: int
    delimiter: str
    names: list[str]


def table_pieces(
    name: str, lines: Iterator[str], row_format: RowFormat, likely: str = ","
) -> Iterator[Piece]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    top = list(itertools.islice(lines, LINES_BEFORE_THE_HEADER + 1))
    if not any(line.strip() for line in top) and next(lines, None) is None:
        return
    header = _find_header(name, top, row_format, likely)
    records = _records(name, itertools.chain(top[header.number - 1 :], lines), header)
    names = _checked_names(Place(name, "line", header.number), next(records)[1], row_format)
    fields = {column: field for field, column in row_format.table_columns().items()}

    def rows() -> Iterator[tuple[tuple[int, object], int, int]]:
        for number, cells in records:
            if any(cells) and (
                len(cells) < 2 or list(map(column_name, cells[: len(names)])) != names
            ):  # files get joined
                try:
                    yield (
                        (number, _row(names, fields, cells, header.delimiter)),
                        1,
                        sum(map(len, cells)) + len(cells),
                    )
                except ScopefuseError as fault:
                    raise Place(name, "line", number).refusal(fault) from None

    for share in packed(rows(), PIECE_BYTES // 64, PIECE_BYTES):
        yield Values(Place(name, "line", share[0][0]), share, len(repr(share)))


def _find_header(name: str, top: list[str], row_format: RowFormat, likely: str) -> _Header:
    """The line and the delimiter under which the most columns are known, the needed one among them."""
    columns = row_format.table_columns()
    known, needed = set(columns.values()), columns[row_format.needed_field]
    headers = []
    for (number, line), delimiter in itertools.product(enumerate(top, 1), likely + DELIMITERS):
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            headers.append(_Header(number, delimiter, list(map(column_name, cells))))
    if found := [header for header in headers if needed in header.names]:
        best = max(found, key=lambda header: len(known.intersection(header.names)))
        # A line of data can hold the word too, but then the one before it has as many cells.
        above = (own for own in headers if own.delimiter == best.delimiter and own.number < best.number)
        if len(best.names) < 2 or not any(sum(map(bool, own.names)) >= len(best.names) for own in above):
            return best
    if any("\0" in line for line in top):
        raise invalid(
            [],
            f"{name} is not UTF-8 text; save it as CSV in UTF-8, or name its encoding, as in --encoding utf-16-le",
        )
    widest = max(
        headers, key=lambda header: (len(known.intersection(header.names)), sum(map(bool, header.names)))
    )
    listed = ", ".join(map(repr, filter(None, widest.names)))[:300]
    remedy = f"name the one that holds it with --column {row_format.needed_field}=NAME"
    raise invalid([], f"{name} has no column {needed!r}, but {listed}; {remedy}")


def _checked_names(place: Place, cells: list[str], row_format: RowFormat) -> list[str]:
    names = list(map(column_name, cells))
    while not names[-1]:
        names.pop()
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise place.refusal(invalid([], f"has two columns named {repeated[0]!r}"))
    for field, column in row_format.columns:
        if column_name(column) not in names:
            raise place.refusal(
                invalid([], f"has no column {column!r}, which --column {field}={column} names")
            )
    return names


def _records(name: str, lines: Iterator[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its first line, and its cells trimmed."""
    number, again, taken = header.number, deque[str](), list[str]()

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(lines, None)) is not None:
            taken.append(check_length(line))
            yield line

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=header.delimiter, skipinitialspace=True, strict=True):
                yield number, [cell.strip() for cell in cells]
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            if header.delimiter != "\t":
                reason = (
                    f"has a quote out of place ({error}); quote the whole cell, and double the quotes in it"
                )
                raise Place(name, "line", number).refusal(invalid([], reason)) from None
            # Spreadsheets quote the cells of TSV, and databases do not.
            yield number, [cell.strip() for cell in taken[0].split("\t")]
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def _row(names: list[str], fields: dict[str, str], cells: list[str], delimiter: str) -> dict[str, object]:
    if any(cells[len(names) :]):
        raise invalid(
            [], f"has {len(cells)} cells, and the header {len(names)}; quote a cell that holds {delimiter!r}"
        )
    return {
        name or f"column_{place}": _value(fields.get(name), cell)
        for place, (name, cell) in enumerate(zip(names, cells, strict=False), 1)
        if cell
    }


def _value(field: str | None, cell: str) -> object:
    """Any other cell stays text, so that an id such as 007 keeps its zeros."""
    if field == "position" and (number := WHOLE_NUMBER.fullmatch(cell)):
        return int(number[1])
    if field in NESTED_FIELDS and cell[0] in "[{":
        for parse in (json.loads, ast.literal_eval):  # the second is how data frames write them
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
        if field not in SEPARATORS or cell[-1] in "]}":
            raise invalid([field], "is not JSON")
    if field in SEPARATORS:
        return [part.strip() for part in SEPARATORS[field].split(cell) if part.strip()]
    return cell
