"""The first pass: every row is checked, and put in the spool."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import orjson

from cluster.store import scope_hash
from jobs.ingest.files import pieces_of
from jobs.ingest.pieces import Piece, Place
from jobs.ingest.sources import Source
from jobs.ingest.spool import Spool, SpooledRow
from jobs.job import Job
from jobs.toolbox import Toolbox
from schemas.errors import ScopefuseError
from schemas.families import FAMILIES
from schemas.rows import parse_row

FEW_BYTES = 8 * 2**20  # up to here the work takes less time than starting Ray
MAX_REPORTED_KEYS = 20


class Reading(NamedTuple):
    family: str
    scope_id: str | None
    """In place of the rows' own."""
    for_sending: bool
    """Whether items are kept as a server takes them, or as they are stored."""


class _Checked(NamedTuple):
    rows: list[SpooledRow]
    other_keys: dict[str, None]


def check_files(
    job: Job, files: list[Source], reading: Reading, spool: Spool, scale_out: Callable[[bool], None]
) -> list[str]:
    """Fill the spool, or refuse a bad row. Returns the keys that went into metadata."""

    def tasks() -> Iterator[tuple[Place, Callable[[Toolbox], _Checked]]]:
        on_disk, read = sum(file.size for file in files), 0
        for file in files:
            for piece in pieces_of(file):
                read += piece.nbytes  # more, for a pipe or a compressed file
                scale_out(max(on_disk, read) > FEW_BYTES)
                yield piece.start, functools.partial(_check, piece, reading)

    job.begin("Checking rows", None)
    other_keys: dict[str, None] = {}
    for start, checked in job.map(tasks()):
        spool.add(start, checked.rows)
        if len(other_keys) < MAX_REPORTED_KEYS:
            other_keys |= checked.other_keys
        job.advance(len(checked.rows))
    spool.refuse_repeated_ids()
    return list(other_keys)[:MAX_REPORTED_KEYS]


def _check(piece: Piece, reading: Reading, _: Toolbox) -> _Checked:
    family = FAMILIES[reading.family]
    checked = _Checked([], {})
    for number, value in piece.values():
        try:
            row = parse_row(value, family, reading.scope_id)
        except ScopefuseError as fault:
            raise piece.start._replace(number=number).refusal(fault) from None
        # Decoded, because orjson's bytes keep the whole of their growth buffer.
        item = orjson.dumps(row.item if reading.for_sending else row.valid.checked()).decode()
        checked.rows.append((scope_hash(row.scope_id), row.scope_id, row.item["artifact_id"], number, item))
        if row.other_keys:
            checked.other_keys.update(dict.fromkeys(row.other_keys))
    return checked
