"""The first pass: every row is checked, and put in the spool."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import orjson

from cluster.store import scope_hash
from jobs.ingest.files import pieces_of
from jobs.ingest.pieces import Location, Piece
from jobs.ingest.rows import RowFormat, column_name, parse_row
from jobs.ingest.sources import Source
from jobs.ingest.spool import Spool, SpooledRow
from jobs.runtime.job import Job
from jobs.runtime.worker import Worker
from schemas.errors import ScopefuseError
from schemas.fields import artifact_id_of

FEW_BYTES = 8 * 2**20  # up to here the work takes less time than starting Ray
MAX_REPORTED_KEYS = 20


class _Checked(NamedTuple):
    rows: list[SpooledRow]
    other_keys: dict[str, None]
    """Those that went into metadata."""
    columns_seen: set[str]


def check_files(
    job: Job,
    files: list[Source],
    row_format: RowFormat,
    for_sending: bool,
    spool: Spool,
    scale_out: Callable[[bool], None],
) -> list[str]:
    """Fill the spool, or refuse a bad row. Returns the keys that went into metadata.

    Items are kept as a server takes them, or else as they are stored.
    """

    def tasks() -> Iterator[tuple[Location, Callable[[Worker], _Checked]]]:
        on_disk, read = sum(file.size for file in files), 0
        for file in files:
            for piece in pieces_of(file, row_format, job.display.remark):
                read += piece.nbytes  # more, for a pipe or a compressed file
                scale_out(max(on_disk, read) > FEW_BYTES)
                yield piece.start, functools.partial(_check, piece, row_format, for_sending)

    job.begin("Checking rows", None)
    other_keys: dict[str, None] = {}
    unseen = {column_name(column): (field, column) for field, column in row_format.columns}
    for start, checked in job.map(tasks()):
        spool.add(start, checked.rows)
        if len(other_keys) < MAX_REPORTED_KEYS:
            other_keys |= checked.other_keys
        unseen = {name: mapping for name, mapping in unseen.items() if name not in checked.columns_seen}
        job.advance(len(checked.rows))
    for field, column in unseen.values() if job.progress.done else ():
        job.display.remark(f"note: no row has a value in {column!r}, which --column {field}={column} names")
    if copies := spool.drop_copies():
        job.display.remark(
            f"note: rows without an id that repeat an earlier one exactly are loaded once: {copies:,}"
        )
    spool.refuse_repeated_ids()
    return list(other_keys)[:MAX_REPORTED_KEYS]


def _check(piece: Piece, row_format: RowFormat, for_sending: bool, _: Worker) -> _Checked:
    checked = _Checked([], {}, set())
    for number, value in piece.values():
        try:
            row = parse_row(value, row_format)
        except ScopefuseError as fault:
            raise piece.start._replace(number=number).refusal(fault) from None
        # Decoded, because orjson's bytes keep the whole of their growth buffer.
        item = orjson.dumps(row.item if for_sending else row.valid.checked()).decode()
        id_ = row.valid.artifact_id or artifact_id_of(row.item["memory_id"])
        checked.rows.append((scope_hash(row.scope_id), row.scope_id, id_, row.has_derived_id, number, item))
        if row.other_keys:
            checked.other_keys.update(dict.fromkeys(row.other_keys))
        if row_format.columns and isinstance(value, dict):
            checked.columns_seen.update(map(column_name, value))
    return checked
