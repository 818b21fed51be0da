"""Writing scopes to a file, each as of one moment."""

import functools
import hashlib
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import IO, Any

import orjson
import pyarrow.compute as pc

from cluster.maintenance.reconciler import missed_erasures_in
from cluster.store import ADDRESS, BEGINNING, Cursor, LogTable, ScopeLog, Snapshot, Table, scope_hash
from cluster.store.entries import tuples
from cluster.store.erasures import SUBJECT, Erasures
from cluster.store.expiry import expiring_heads
from cluster.store.tombstones import TombstoneTable, tombstones_among, tombstones_in
from cluster.tables.keys import Keyring
from jobs.archive.lines import FORMAT, VERSION, encoded, line_of
from jobs.runtime.job import Job
from jobs.runtime.outputs import CannotWrite, new_file
from jobs.runtime.scopes import in_groups, records_by_table
from schemas.errors import ScopefuseError, SetupError
from schemas.fields import clock, current_time
from schemas.storage import tables
from schemas.storage.records import NEVER
from schemas.storage.tombstones import Revocation, Tombstone, combined, essential, pseudonym

ROWS_AT_ONCE = 512
EXPIRED = "expired"
"""In place of an incarnation. Such a tombstone erases nothing, and only keeps revisions from being used again."""


def export(job: Job, only: Collection[str], out: Path) -> dict[str, Any]:
    """No ids mean every scope that can be read, and the keys. The file appears only when it is whole."""
    with new_file(out) as file:
        store = job.store
        exporter = _Exporter(job, only, file)
        chosen = records_by_table(job, only) if only else store.records_by_table((), exporter.note_unreadable)
        job.begin("Exporting", None)
        now = current_time()
        exporter.write([{"type": "header", "format": FORMAT, "version": VERSION, "exported_at": now}])
        scopes = sum(exporter.part(table, exporter.write_scopes, records) for table, records in chosen)
        # A huge scope's table is worth having, though the shard that leads to it cannot be read.
        for shard in filter(exporter.unreadable.__contains__, store.shards()):
            for table in set(store.dedicated_tables(shard)) - exporter.tried:
                scopes += exporter.part(table, lambda t: exporter.write_scopes(t, t.scope_records()))
        exporter.part(Table("analyzers", store.storage_of("analyzers")), exporter.write_analyzers)
        # Before the keys, which have then lost every scope that the export knows to be erased.
        for copy in (store.tombstones, store.revocations):
            exporter.read_copies(copy)
        keys = 0 if only else exporter.part(store.keys, exporter.write_keys)
        exporter.write_erasures()
        file.seek(0)
        exporter.write([{"type": "end", "sha256": hashlib.file_digest(file, "sha256").hexdigest()}])
    return {"scopes": scopes, "keys": keys, "bytes": out.stat().st_size, "out": str(out)}


class _Exporter:
    def __init__(self, job: Job, only: Collection[str], file: IO[bytes]) -> None:
        self._job, self._only, self._file = job, only, file
        self.tried: set[Table] = set()
        self.unreadable: set[Table] = set()
        self._hashes = set(map(scope_hash, only))
        self._analyzers: set[str] = set()
        self._tombstones: set[Tombstone] = set()
        self._revocations: list[Revocation] = []

    def write(self, lines: Iterable[dict[str, Any]]) -> None:
        with CannotWrite.on_failure():
            self._file.writelines(map(encoded, lines))

    def part(self, table: Table, write: Callable[..., int], *more: object) -> int:
        """All that the table holds, or nothing but a line that names it."""
        start, count = self._file.tell(), 0
        self.tried.add(table)
        try:
            count = write(table, *more)
        except CannotWrite:
            raise
        except (ScopefuseError, SetupError) as error:
            if self._only and isinstance(table, LogTable):
                raise
            self._rewind(start)
            self.note_unreadable(table, error)
        else:
            if table.damaged_versions:
                self._note_missing(table, "its newest version is damaged, so the one before was exported")
        return count

    def note_unreadable(self, table: Table, error: Exception) -> None:
        self.tried.add(table)
        self.unreadable.add(table)
        self._note_missing(table, error)

    def _rewind(self, offset: int) -> None:
        with CannotWrite.on_failure():
            self._file.seek(offset)
            self._file.truncate()

    def _note_missing(self, table: Table, reason: object) -> None:
        self._job.fail(str(reason), **{"shard" if isinstance(table, LogTable) else "table": table.name})
        self.write([{"type": "missing", "table": table.name, "reason": str(reason)}])

    def write_scopes(self, table: LogTable, scope_ids: Collection[str]) -> int:
        lost: dict[tuple[str, ...], int] = {}
        if table.damaged_versions:  # which may have held an erasure
            missed_erasures, _ = missed_erasures_in(table, self._job.store.tombstones.read()[0])
            lost = {(scope_id, *subject): tombstone.seq for scope_id, subject, tombstone in missed_erasures}
        count = 0
        for log in (ScopeLog(table, some) for some in in_groups(table, scope_ids)):
            count += log.follow(BEGINNING, functools.partial(self._write_log, log, lost, self._file.tell()))
        if not self._only:  # with those of the scopes that no longer exist
            self._tombstones.update(tombstones_in(table)[0])
        return count

    def _write_log(self, log: ScopeLog, lost: dict[tuple[str, ...], int], offset: int, cursor: Cursor) -> int:
        self._rewind(offset)
        keys = log.changes(cursor, ["revision", "state"]).rows
        self._tombstones.update(tombstones_among(keys))
        (erasures := Erasures()).note(keys)
        erasures.seqs |= lost
        heads, expiries = expiring_heads(log, erasures.without_void(keys))
        expired = heads.filter(expiries <= clock())
        erasures.seqs |= dict.fromkeys(tuples(expired, *SUBJECT), NEVER)
        self._tombstones.update(
            Tombstone(
                pseudonym(scope_id), scope_hash(scope_id), seq, EXPIRED, family, pseudonym(id_), revision
            )
            for scope_id, family, id_, seq, revision in tuples(expired, *SUBJECT, "seq", "revision")
        )
        keys = erasures.without_void(keys).filter(pc.field("entry") != tables.ERASURE_ENTRY)
        others = [name for name in tables.SHARD.names if name not in keys.column_names]
        for piece in log.pieces(keys.sort_by(ADDRESS), others):
            for batch in piece.to_batches(ROWS_AT_ONCE):
                self._write_rows(batch.to_pylist())
        return len(keys["scope_id"].unique())

    def _write_rows(self, rows: list[dict[str, Any]]) -> None:
        for row in rows:
            self._analyzers.add(row["analyzer"] or "")
            if row["entry"] == tables.SCOPE_ENTRY:
                self._analyzers.add(orjson.loads(row["body"])["analyzer"])
        self.write(map(line_of, rows))
        self._job.advance(len(rows))

    def write_analyzers(self, table: Table) -> int:
        rows = table.read_latest(Snapshot.to_table).to_pylist()
        used = [row for row in rows if row["version"] in self._analyzers]
        self.write(
            {"type": "analyzer", "definition": orjson.Fragment(row.pop("body")), **row} for row in used
        )
        return len(used)

    def write_keys(self, _: Table) -> int:
        keys = Keyring(self._job.store).listed()
        self.write({"type": "key", "id": key.id, "seq": key.seq, "record": key.record} for key in keys)
        return len(keys)

    def read_copies(self, copy: TombstoneTable) -> None:
        try:
            tombstones, revocations, _ = copy.read(hashes=self._hashes or None)
        except ScopefuseError as error:
            self._note_missing(copy.table, error)
        else:
            self._tombstones.update(tombstones)
            self._revocations += revocations

    def write_erasures(self) -> None:
        self.write({"type": "tombstone", "record": t._asdict()} for t in essential(self._tombstones))
        revocations = combined(self._revocations).values()
        self.write({"type": "revocation", "record": r._asdict()} for r in revocations)
