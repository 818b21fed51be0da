"""Reading JSON. A file's first record says which layout it has."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

from jobs.ingest.pieces import PIECE_BYTES, Location, Piece, Values
from jobs.ingest.readers.exports import chatgpt, claude, mem0, messages, slack
from jobs.ingest.readers.exports.layout import Layout, RecordRows
from jobs.ingest.readers.json_lines import line_pieces, parse_line
from jobs.ingest.readers.json_values import Record, json_records
from jobs.ingest.readers.reading import Reading
from jobs.ingest.readers.sources import Source
from jobs.ingest.rows import Fields, RowFormat
from schemas.errors import ScopefuseError, invalid

EXPORTS = chatgpt.LAYOUT, claude.LAYOUT, messages.LAYOUT, mem0.LAYOUT, slack.LAYOUT
WRAPPERS = "results", "memories", "conversations", "messages", "data", "items", "records", "rows"
"""The keys under which an object may hold the records."""
INHERITED = "scope", "thread", "user_id", "agent_id", "run_id", "userId", "agentId", "runId"
"""What such an object says for all its records."""
MAX_SHOWN_KEYS = 12


def _as_they_are(records: Iterator[Record], file: Source, reading: Reading) -> Iterator[RecordRows]:
    return ((record, [record.value]) for record in records)


ROWS = Layout("rows", lambda _: True, _as_they_are)


def json_pieces(file: Source, first_line: str, lines: Iterator[str], reading: Reading) -> Iterator[Piece]:
    if _is_a_row(first_line, reading.row_format):
        yield from line_pieces(file.name, lines)
        return
    records = _unwrapped(json_records(file.name, lines), reading.row_format)
    if (first := next(records, None)) is not None:
        layout = _layout_of(first.value, reading.row_format)
        if layout is None and not reading.row_format.wants_rows:
            raise first.location.refusal(_unknown_layout(first.value))
        yield from _pieces((layout or ROWS).rows(itertools.chain([first], records), file, reading))


def _is_a_row(line: str, row_format: RowFormat) -> bool:
    with suppress(ScopefuseError):
        return line.lstrip().startswith("{") and _layout_of(parse_line(line), row_format) is ROWS
    return False


def _layout_of(value: object, row_format: RowFormat) -> Layout | None:
    """What has a `text` is a row, unless it is Slack's, whose messages have one too."""
    exports = () if row_format.wants_rows else EXPORTS
    layout = next((layout for layout in exports if layout.fits(value)), None)
    is_row = isinstance(value, dict) and row_format.has_needed_column(value)
    return ROWS if is_row and layout is not slack.LAYOUT else layout


def _unwrapped(records: Iterator[Record], row_format: RowFormat) -> Iterator[Record]:
    """If the file starts with a wrapper. Among rows, an object with such a key is a bad row."""
    count = 0
    for index, record in enumerate(records):
        if (values := _wrapped_in(record.value, row_format)) is None:
            yield record
            if not index:
                yield from records
            continue
        for value in values:
            location = Location(record.location.file, "row", count := count + 1)
            yield Record(location, value, record.characters // len(values), record.array)


def _wrapped_in(outer: object, row_format: RowFormat) -> list[Fields] | None:
    if not isinstance(outer, dict) or _layout_of(outer, row_format):
        return None
    keys = [key for key in WRAPPERS if isinstance(outer.get(key), list)]
    if len(keys) != 1 or not all(isinstance(value, dict) for value in outer[keys[0]]):
        return None
    shared = {key: outer[key] for key in INHERITED if key in outer}
    ids = [outer[key] for key in (*messages.THREAD_KEYS, "id") if key in outer]
    if ids and keys == ["messages"]:  # so it is a conversation
        shared["thread"] = ids[0]
    values = outer[keys[0]]
    if outer.get("object") == "list" and _are_newest_first(
        values
    ):  # as OpenAI's API lists a thread's messages
        values = values[::-1]
    return [value | {key: own for key, own in shared.items() if value.get(key) is None} for value in values]


def _are_newest_first(values: list[Fields]) -> bool:
    times = [time for value in values if isinstance(time := value.get("created_at"), int)]
    return times[:1] > times[-1:]


def _pieces(rows_by_record: Iterator[RecordRows]) -> Iterator[Piece]:
    start, rows, nbytes = None, list[tuple[int, object]](), 0
    for record, own in rows_by_record:
        start = start or record.location
        rows += ((record.location.number, row) for row in own)
        if (nbytes := nbytes + record.characters) >= PIECE_BYTES:
            yield Values(start, rows, nbytes)
            start, rows, nbytes = None, [], 0
    if start:
        yield Values(start, rows, nbytes)


def _unknown_layout(value: object) -> ScopefuseError:
    if isinstance(value, dict) and value:
        found = f"an object with the keys {', '.join(f'{key!r:.40}' for key in list(value)[:MAX_SHOWN_KEYS])}"
    else:
        found = "a list" if isinstance(value, list) else f"{value!r:.40}"
    expected = ", ".join(["rows with 'text'", *(layout.name for layout in EXPORTS[:-1])])
    return invalid(
        [],
        f"has an unknown layout. Expected {expected} or {EXPORTS[-1].name}, but found {found}. "
        "If one key holds the text, name it with --column text=NAME",
    )
