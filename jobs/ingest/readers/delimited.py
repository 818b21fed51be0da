"""Reading CSV and TSV, as the rows that JSON would give."""

import ast
import csv
import itertools
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from jobs.ingest.pieces import PIECE_BYTES, Location, Piece
from jobs.ingest.readers.fences import FENCE
from jobs.ingest.readers.sources import MAX_LINE_CHARACTERS, check_length
from jobs.ingest.rows import ID_FIELDS, RowFormat, column_name, listed_texts
from jobs.runtime.packing import packed
from schemas.errors import ScopefuseError, invalid

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # for one column, whose cells a spreadsheet need not quote for a comma
LINES_BEFORE_THE_HEADER = 50  # at most
OBJECT_FIELDS = ("metadata", "layers", "failure", "package")
BLANK = re.compile(r'(sep=.)?[\s,;|"]*', re.IGNORECASE)
RULE = re.compile(r"[\s|:+]*---[\s|:+-]*")  # under the header, in Markdown and from a database's shell
TEXT_FORMULA = re.compile(r'="([^"]+)"')  # how exports keep Excel from dropping zeros


class _Header(NamedTuple):
    number: int
    last_number: int
    delimiter: str
    names: list[str]

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


class _Columns(NamedTuple):
    spelled: list[str]
    names: list[str]
    fields: dict[str, str]
    """By name."""
    delimiter: str
    needed: str


class _Records(NamedTuple):
    """Cells, which had to be parsed to tell the rows apart."""

    start: Location
    records: list[tuple[int, list[str]]]
    nbytes: int
    columns: _Columns

    def values(self) -> Iterator[tuple[int, object]]:
        spelled, names, fields, delimiter, needed = self.columns
        for number, untrimmed in self.records:
            cells = [cell.strip() for cell in untrimmed]
            # Files get joined, each with its header.
            if any(cells) and (len(cells) < 2 or list(map(column_name, cells[: len(names)])) != spelled):
                try:
                    yield number, {needed: None} | _row(names, fields, cells, delimiter)
                except ScopefuseError as fault:
                    raise self.start._replace(number=number).refusal(fault) from None


def table_pieces(
    name: str, lines: Iterator[str], row_format: RowFormat, likely: str, remark: Callable[[str], None]
) -> Iterator[Piece]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    top = list(itertools.islice(lines, LINES_BEFORE_THE_HEADER + 1))
    if all(map(BLANK.fullmatch, itertools.chain(top, lines))):
        return
    header = _find_header(name, top, row_format, likely)
    above = top[: header.number - 1]
    if not _says_nothing(above):
        remark(f"note: {name}: took line {header.number} as the header, and left out what is above it")
    if len(header.names) == 1:
        header = header._replace(delimiter=NO_DELIMITER)
    records = _records(name, itertools.chain(top[header.number - 1 :], lines), header, remark)
    spelled = _trimmed(next(records)[1])
    names = _checked_names(Location(name, "line", header.number), spelled, row_format)
    fields = {column: field for field, column in row_format.table_columns().items()}
    columns = _Columns(
        spelled, names, fields, header.delimiter, row_format.table_columns()[row_format.needed_field]
    )
    records = _without_markdown(name, records, any(map(FENCE.fullmatch, above)), remark)
    sized = (((record, size := len("".join(record[1])) + len(record[1])), 1, size) for record in records)
    for share in packed(sized, PIECE_BYTES // 64, PIECE_BYTES):
        some, sizes = zip(*share, strict=True)
        yield _Records(Location(name, "line", some[0][0]), list(some), sum(sizes), columns)


def is_table(top: list[str], row_format: RowFormat) -> bool:
    """For a file that could as well be prose, in which a line may list the word "text"."""
    if row_format.wants_rows:
        return True
    known, headers = set(row_format.table_columns().values()), list(_possible_headers(top, DELIMITERS))
    return any(
        len(known.intersection(header.names)) > 1
        or _heads_a_table(header, headers)
        or (header.names == ["text"] and _says_nothing(top[: header.number - 1]))
        for header in headers
        if "text" in header.names
    )


def _says_nothing(lines: list[str]) -> bool:
    return all(BLANK.fullmatch(line) or FENCE.fullmatch(line) for line in lines)


def _without_markdown(
    name: str, records: Iterator[tuple[int, list[str]]], is_fenced: bool, remark: Callable[[str], None]
) -> Iterator[tuple[int, list[str]]]:
    """A fence and the rule under a header are no rows. Nor is what follows a fence that closes the table."""
    for count, (number, cells) in enumerate(records):
        if not (cells and FENCE.fullmatch(cells[0])) or any(cells[1:]):
            if count or not RULE.fullmatch("".join(cells)):
                yield number, cells
        elif is_fenced:
            if any("".join(cells).strip() for _, cells in records):
                remark(f"note: {name}: left out what is below the closing fence on line {number}")
            return


def _possible_headers(top: list[str], delimiters: str) -> Iterator[_Header]:
    for delimiter in dict.fromkeys(delimiters):
        reader, number = csv.reader(top, delimiter=delimiter, skipinitialspace=True), 1
        with suppress(csv.Error):
            for cells in reader:
                yield _Header(number, reader.line_num, delimiter, list(map(column_name, cells)))
                number = reader.line_num + 1


def _find_header(name: str, top: list[str], row_format: RowFormat, likely: str) -> _Header:
    """The line and the delimiter under which the most columns are known, the needed one among them."""
    columns = row_format.table_columns()
    known, needed = set(columns.values()), columns[row_format.needed_field]
    headers = list(_possible_headers(top, likely + DELIMITERS))

    def score(header: _Header) -> int:
        return len(known.intersection(header.names))

    remedy = f"name the one that holds it with --column {row_format.needed_field}=NAME"
    if found := [header for header in headers if needed in header.names]:
        best = min(found, key=lambda header: (-score(header), header.number, -header.width))
        if best.width == 1:  # a title can be that one word
            best = next((header for header in found if _heads_a_table(header, headers)), best)
        headers = [header for header in headers if header.number < best.number]
        if score(best) > 1 or not _is_data(best, headers, known):
            return best
        remedy += f", or if line {best.number} is the header, remove what is above it"
    widest = max(headers, key=lambda header: (score(header), header.width), default=None)
    if widest is None or not widest.width:
        raise invalid([], f"{name} has no header in its first {len(top)} lines")
    listed = ", ".join(map(repr, filter(None, widest.names)))[:300]
    raise invalid([], f"{name} has no column {needed!r}, but {listed}; {remedy}")


def _heads_a_table(line: _Header, lines: list[_Header]) -> bool:
    below = (
        row for row in lines if row.delimiter == line.delimiter and row.number > line.number and row.width
    )
    return line.width > 1 and {len(row.names) for row in below} == {len(line.names)}


def _is_data(line: _Header, above: list[_Header], known: set[str]) -> bool:
    """A row can hold the needed column's name too, but then a table has begun above it."""
    rows = [row for row in above if row.width > 1]
    if len(line.names) == 1:
        return len({row.number for row in rows}) > 1
    return any(
        (row.delimiter, len(row.names)) == (line.delimiter, len(line.names))
        and (row.last_number == line.number - 1 or known.intersection(row.names))
        for row in rows
    )


def _trimmed(cells: list[str]) -> list[str]:
    names = list(map(column_name, cells))
    while not names[-1]:
        names.pop()
    return names


def _checked_names(location: Location, spelled: list[str], row_format: RowFormat) -> list[str]:
    """A column without a name of its own gets its number."""
    known, names = set(row_format.table_columns().values()), list[str]()
    for number, name in enumerate(spelled, 1):
        if name in known and name in names:
            raise location.refusal(invalid([], f"has two columns named {name!r}"))
        unique = name
        while not unique or unique in names or (unique != name and unique in spelled):
            unique = f"{unique or 'column'}_{number}"
        names.append(unique)
    for field, column in row_format.columns:
        if column_name(column) not in names:
            raise location.refusal(
                invalid([], f"has no column {column!r}, which --column {field}={column} names")
            )
    return names


def _records(
    name: str, lines: Iterator[str], header: _Header, remark: Callable[[str], None]
) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its first line."""
    number, again, taken = header.number, deque[str](), list[str]()

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(lines, None)) is not None:
            taken.append(check_length(line))
            yield line

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=header.delimiter, skipinitialspace=True, strict=True):
                tabs = len(header.names) - 1
                if (
                    len(taken) > 1
                    and header.delimiter == "\t"
                    and all(line.count("\t") == tabs for line in taken)
                ):
                    last = number + len(taken) - 1
                    remark(
                        f"note: {name}: quotes make one row of lines {number} to {last}, which look like rows"
                    )
                yield number, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            if padded := _padded_record(taken, header.delimiter):
                cells, count = padded, len(taken)
            elif header.delimiter == "\t" or (header.delimiter == NO_DELIMITER and taken[0].count('"') > 1):
                # Spreadsheets quote such cells, but databases and people do not.
                cells, count = taken[0].split(header.delimiter), 1
            else:
                reason = (
                    f"has a quote out of place ({error}); quote the whole cell, and double the quotes in it"
                )
                raise Location(name, "line", number).refusal(invalid([], reason)) from None
            yield number, cells
            number += count
            again.extendleft(reversed(taken[count:]))
            taken.clear()


def _padded_record(lines: list[str], delimiter: str) -> list[str] | None:
    """The cells, if all that is wrong is spaces after closing quotes."""
    padding = re.compile(f'(?<=") +(?={re.escape(delimiter)}|$)')
    with suppress(csv.Error):
        unpadded = (padding.sub("", line) for line in lines)
        next(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    return None


def _row(names: list[str], fields: dict[str, str], cells: list[str], delimiter: str) -> dict[str, object]:
    if any(cells[len(names) :]):
        raise invalid(
            [], f"has {len(cells)} cells, and the header {len(names)}; quote a cell that holds {delimiter!r}"
        )
    return {name: _value(fields.get(name), cell) for name, cell in zip(names, cells, strict=False) if cell}


def _value(field: str | None, cell: str) -> object:
    """Any other cell stays text, so that an id such as 007 keeps its zeros."""
    if field in ID_FIELDS and (formula := TEXT_FORMULA.fullmatch(cell)):
        return formula[1]
    if field == "validation":
        listed = listed_texts(cell)
        return [line.strip() for line in cell.split("\n") if line.strip()] if listed is None else listed
    if field in OBJECT_FIELDS and cell[0] in "[{":
        for parse in (json.loads, ast.literal_eval):  # the second is how data frames write them
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
        raise invalid([field], "is not JSON")
    return cell
