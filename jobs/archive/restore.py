"""Reading an export into a store: all of it is checked first, and each shard's scopes then land in one commit."""

import functools
import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from cluster.analyzers import publish_definition
from cluster.huge_scopes import remove_tables, vector_tables_of
from cluster.keys import Key, Keyring
from cluster.store import Shard, Snapshot, Store, scope_hash
from cluster.store.cohort import Cohort
from cluster.store.moving import finish_moves
from jobs.archive.lines import LINE, AnalyzerLine, End, EntryLine, Header, KeyLine, Line, ScopeLine
from jobs.ingest.pieces import Place
from jobs.job import Job
from jobs.packing import packed
from jobs.scopes import COHORT_SCOPES
from jobs.scratch import scratch_database
from retrieval.analysis import Definition
from schemas import tables
from schemas.errors import ScopefuseError, invalid, invalid_from

MAX_LINE_BYTES = 128 * 2**20  # above an analyzer with the largest dictionary
BATCH_ROWS, BATCH_BYTES = 2048, 8 * 2**20


def restore(job: Job, file: Path) -> dict[str, Any]:
    """A scope that an earlier run restored is left as it is. Any other that exists refuses the whole file."""
    with scratch_database() as spool:
        spool.execute("CREATE TABLE entries (hash, scope, seq, line)")
        incarnations, analyzers, keys = _check(job, file, spool)
        store = Store(job.settings.data, create_with_shards=job.settings.shards)
        for shard in store.logs():
            store.recreate_if_gone(shard)
            with suppress(ScopefuseError):  # it fails below if the export needs it
                shard.moved()
        for home in {store.home_of(hash_) for hash_ in store.hashes_with_tables()}:
            finish_moves(store, home)
        by_shard: dict[Shard, list[str]] = {}
        for scope_id in incarnations:
            by_shard.setdefault(store.shard_of(scope_id), []).append(scope_id)
        offsets = {shard: _absent(shard, own, incarnations) for shard, own in by_shard.items()}

        job.begin("Restoring", job.progress.done)
        job.report_to_store()
        # Those of a lost log are numbered ahead of the restored one, so no purge would take them.
        hashes = (scope_hash(scope_id) for absent in offsets.values() for scope_id in absent)
        remove_tables(store, vector_tables_of(store, hashes))
        for line in analyzers:
            publish_definition(store, line.name, Definition(**line.definition))
        spool.execute(f"CREATE INDEX in_order ON entries (hash % {store.shard_count:d}, hash, seq)")
        for shard, absent in offsets.items():
            if absent:
                rows = _batches(job, spool, scope_hash(min(absent)) % store.shard_count, absent)
                _add(shard, pa.RecordBatchReader.from_batches(tables.SHARD, rows), absent)
        Keyring(store).restore([Key(line.id, line.seq, line.record) for line in keys])
    restored = sum(map(len, offsets.values()))
    return {"scopes": restored, "scopes_already_there": len(incarnations) - restored, "keys": len(keys)}


def _check(
    job: Job, file: Path, spool: sqlite3.Connection
) -> tuple[dict[str, str], list[AnalyzerLine], list[KeyLine]]:
    job.begin("Checking the export", None)
    incarnations, analyzers, keys = {}, [], []
    for line, raw in _lines(file):
        if isinstance(line, EntryLine):
            spool.execute(
                "INSERT INTO entries VALUES (?, ?, ?, ?)", (scope_hash(line.scope), line.scope, line.seq, raw)
            )
            job.advance(1)
        if isinstance(line, ScopeLine):
            incarnations[line.scope] = line.record.incarnation
        elif isinstance(line, AnalyzerLine):
            analyzers.append(line)
        elif isinstance(line, KeyLine):
            keys.append(line)
    return incarnations, analyzers, keys


def _lines(file: Path) -> Iterator[tuple[Line, bytes]]:
    digest, is_whole = hashlib.sha256(), False
    with file.open("rb") as opened:
        for number, raw in enumerate(iter(functools.partial(opened.readline, MAX_LINE_BYTES), b""), 1):
            place = Place(str(file), "line", number)
            try:
                line = LINE.validate_json(raw)
            except ValidationError as error:
                fault = invalid_from(error.errors())
                unknown = invalid([], f"is not the header of an export that this scopefuse reads ({fault})")
                raise place.refusal(unknown if number == 1 else fault) from None
            if is_whole or isinstance(line, Header) != (number == 1):
                raise place.refusal(invalid([], "is out of place: an export runs from its header to its end"))
            if (is_whole := isinstance(line, End)) and line != End(type="end", sha256=digest.hexdigest()):
                raise place.refusal(
                    invalid(["sha256"], "does not match the lines before it, so the file has changed")
                )
            digest.update(raw)
            yield line, raw
    if not is_whole:
        raise invalid([], f"{file} lacks its last line, so it has been cut short")


def _states(shard: Shard, scope_ids: list[str]) -> Iterator[Cohort]:
    for start in range(0, len(scope_ids), COHORT_SCOPES):
        (cohort := Cohort(shard, scope_ids[start : start + COHORT_SCOPES])).take_news()
        yield cohort


def _absent(shard: Shard, scope_ids: list[str], incarnations: dict[str, str]) -> dict[str, int]:
    """The scopes to restore, each with the numbers that an erased scope of its id has used up."""
    absent: dict[str, int] = {}
    for cohort in _states(shard, scope_ids):
        for scope_id, record in cohort.records.items():
            if record.incarnation != incarnations[scope_id]:
                raise invalid(
                    [], f"the store has another scope {scope_id!r}; erase it, or restore into a new store"
                )
        absent |= {scope_id: seq for scope_id, seq in cohort.seqs.items() if scope_id not in cohort.records}
    return absent


def _batches(
    job: Job, spool: sqlite3.Connection, shard: int, offsets: dict[str, int]
) -> Iterator[pa.RecordBatch]:
    wanted = f"hash % {job.tools.store.shard_count:d} = ?"
    found = spool.execute(
        f"SELECT scope, line FROM entries WHERE {wanted} ORDER BY hash, seq, rowid", [shard]
    )
    for share in packed(
        ((raw, 1, len(raw)) for scope_id, raw in found if scope_id in offsets), BATCH_ROWS, BATCH_BYTES
    ):
        lines = (line for line in map(LINE.validate_json, share) if isinstance(line, EntryLine))
        yield pa.RecordBatch.from_pylist([line.row(offsets[line.scope]) for line in lines], tables.SHARD)
        job.advance(len(share))


def _add(shard: Shard, rows: pa.RecordBatchReader, offsets: dict[str, int]) -> None:
    cohorts = list(_states(shard, list(offsets)))

    def are_still_absent(_: Snapshot) -> bool:
        for cohort in cohorts:
            cohort.take_news()
        return all(seq == offsets[scope_id] for cohort in cohorts for scope_id, seq in cohort.seqs.items())

    if not shard.add_if(rows, are_still_absent):
        raise ScopefuseError(
            "restore_failed", "one of the scopes was created meanwhile; run it again", status=500
        )
