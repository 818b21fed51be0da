"""The first pass: every row is checked, and put in the spool."""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import orjson
import pyarrow as pa

from jobs.ingest.pieces import PIECE_BYTES, Location, Piece, in_packs
from jobs.ingest.readers.formats import pieces_of
from jobs.ingest.readers.reading import Reading
from jobs.ingest.readers.sources import Source
from jobs.ingest.repeats import settle_repeats
from jobs.ingest.rows import NO_TEXT, ImportedRow, RowFormat, column_name, parse_row
from jobs.ingest.spool import CheckedRow, Spool, spooled
from jobs.runtime.job import Job
from jobs.runtime.worker import Worker
from schemas.errors import ScopefuseError
from schemas.fields import artifact_id_of

FEW_BYTES = 8 * 2**20  # up to here the work takes less time than starting Ray
MAX_REPORTED_KEYS = 20


class _Checked(NamedTuple):
    scope_sizes: pa.Table
    other_keys: dict[str, None]
    """Those that went into metadata."""
    columns_seen: set[str]
    first_rows: list[int]
    """Where each piece starts among the rows."""
    without_text: int


def check_files(
    job: Job,
    files: list[Source],
    reading: Reading,
    for_sending: bool,
    scale_out: Callable[[bool], None],
) -> tuple[Spool, list[str]]:
    """Fill a spool, or refuse a bad row. Also returns the keys that went into metadata.

    Items are kept as a server takes them, or else as they are stored.
    """
    row_format = reading.row_format
    spool, on_disk, read = Spool(), sum(file.size for file in files), 0

    def tasks() -> Iterator[tuple[list[Location], Callable[[Worker], tuple[_Checked, list[bytes]]]]]:
        nonlocal read
        pieces = (piece for file in files for piece in pieces_of(file, reading))
        for index, some in enumerate(in_packs(pieces)):
            read += sum(piece.nbytes for piece in some)  # more, for a pipe or a compressed file
            scale_out(max(on_disk, read) > FEW_BYTES)
            yield (
                [piece.start for piece in some],
                functools.partial(_check, some, index, row_format, for_sending),
            )

    def pieces_left() -> int:
        """Of an unknown length, as much again is taken to be left."""
        return (on_disk - read if read <= on_disk else read) // PIECE_BYTES

    job.begin("Checking rows", None)
    other_keys: dict[str, None] = {}
    unseen = {column_name(column): (field, column) for field, column in row_format.columns}
    for starts, (checked, (block,)) in job.map_to_blocks(tasks(), 1, pieces_left):
        job.advance(spool.add(list(zip(checked.first_rows, starts, strict=True)), checked.scope_sizes, block))
        reading.skipped[NO_TEXT] += checked.without_text
        if len(other_keys) < MAX_REPORTED_KEYS:
            other_keys |= checked.other_keys
        unseen = {name: mapping for name, mapping in unseen.items() if name not in checked.columns_seen}
    for field, column in unseen.values() if job.progress.done else ():
        job.display.remark(f"note: no row has a value in {column!r}, which --column {field}={column} names")
    if copies := settle_repeats(job, spool):
        job.display.remark(f"note: rows that repeat an earlier one exactly are loaded once: {copies:,}")
    return spool, list(other_keys)[:MAX_REPORTED_KEYS]


def _check(
    pieces: list[Piece], index: int, row_format: RowFormat, for_sending: bool, _: Worker
) -> tuple[_Checked, list[bytes]]:
    rows: list[CheckedRow] = []
    other_keys: dict[str, None] = {}
    columns_seen: set[str] = set()
    first_rows: list[int] = []
    without_text = 0

    def values() -> Iterator[tuple[Piece, int, object]]:
        for piece in pieces:
            first_rows.append(len(rows))
            yield from ((piece, number, value) for number, value in piece.values())

    for piece, number, value in values():
        try:
            row = parse_row(value, row_format)
        except ScopefuseError as fault:
            raise piece.start._replace(number=number).refusal(fault) from None
        if row is None:
            without_text += 1
            continue
        # Copied, because orjson's bytes keep the whole of their growth buffer.
        item = bytes(memoryview(orjson.dumps(row.item if for_sending else row.valid.checked())))
        id_ = row.valid.artifact_id or artifact_id_of(row.item["memory_id"])
        # A derived id already stands for all that its row says.
        digest = 0 if row.has_derived_id else zlib.crc32(item) if isinstance(value, ImportedRow) else None
        turn_in = ascii(piece.start.file) if row.has_derived_id and row.is_unnumbered_turn else None
        rows.append((row.scope_id, id_, digest, turn_in, number, item))
        if row.other_keys:
            other_keys.update(dict.fromkeys(row.other_keys))
        if row_format.columns and isinstance(value, dict):
            columns_seen.update(map(column_name, value))
    sizes, block = spooled(rows, index)
    return _Checked(sizes, other_keys, columns_seen, first_rows, without_text), [block]
