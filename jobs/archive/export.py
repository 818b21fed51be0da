"""Writing scopes to a file, each as of one moment."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, TypeVar

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from cluster.maintenance.reconciler import survivors_in
from cluster.store import Moved, Shard, Snapshot, Store, Table, has_hash, scan, scope_hash
from cluster.store.erasures import COLUMNS, Erasures, of_scopes
from cluster.store.tombstones import TombstoneTable, tombstones_among
from cluster.tables.keys import Keyring
from jobs.archive.lines import FORMAT, VERSION, encoded, line_of
from jobs.runtime.job import Job
from jobs.runtime.outputs import CannotWrite, new_file
from jobs.runtime.scopes import records_by_shard
from schemas.errors import ScopefuseError, SetupError
from schemas.fields import format_time
from schemas.storage import tables
from schemas.storage.tombstones import Revocation, Tombstone, combined, essential

ROWS_AT_ONCE = 512

Part = TypeVar("Part", bound=Table)


def export(job: Job, only: Collection[str], out: Path) -> dict[str, Any]:
    """No ids mean every scope that can be read, and the keys. The file appears only when it is whole."""
    with new_file(out) as file:
        store = job.store
        exporter = _Exporter(job, only, file)
        logs = (
            [log for log, _ in records_by_shard(job, only)]
            if only
            else _every_log(store, exporter.unreadable)
        )
        job.begin("Exporting", None)
        now = format_time(datetime.now(UTC))
        exporter.write([{"type": "header", "format": FORMAT, "version": VERSION, "exported_at": now}])
        scopes = sum(exporter.part(log, exporter.write_log) for log in logs)
        exporter.part(Table("analyzers", store.place_of("analyzers")), exporter.write_analyzers)
        # Before the keys, which have then lost every scope that the export knows to be erased.
        for copy in (store.tombstones, store.revocations):
            exporter.read_copies(copy)
        keys = 0 if only else exporter.part(store.keys, exporter.write_keys)
        exporter.write_erasures()
        file.seek(0)
        exporter.write([{"type": "end", "sha256": hashlib.file_digest(file, "sha256").hexdigest()}])
    return {"scopes": scopes, "keys": keys, "bytes": out.stat().st_size, "out": str(out)}


def _every_log(store: Store, missing: Collection[str]) -> Iterator[Shard]:
    """A huge scope's table is worth having, though its shard cannot say that the move was finished."""
    seen = set()
    for log in store.logs():
        seen.add(log)
        yield log
    for hash_ in store.hashes_with_tables() if missing else ():
        if store.home_of(hash_).name in missing and store.own_table(hash_) not in seen:
            yield store.own_table(hash_)


class _Exporter:
    def __init__(self, job: Job, only: Collection[str], file: IO[bytes]) -> None:
        self._job, self._only, self._file = job, only, file
        self.unreadable: set[str] = set()
        self._hashes = set(map(scope_hash, only))
        self._analyzers: set[str] = set()
        self._tombstones: set[Tombstone] = set()
        self._revocations: list[Revocation] = []

    def write(self, lines: Iterable[dict[str, Any]]) -> None:
        with CannotWrite.on_failure():
            self._file.writelines(map(encoded, lines))

    def part(self, table: Part, write: Callable[[Part], int]) -> int:
        """All that the table holds, or nothing but a line that names it."""
        start, count = self._file.tell(), 0
        try:
            count = write(table)
        except CannotWrite:
            raise
        except (ScopefuseError, SetupError) as error:
            if self._only and isinstance(table, Shard):
                raise
            self._rewind(start)
            self.unreadable.add(table.name)
            self._note_missing(table, error)
        else:
            if table.damaged_versions:
                self._note_missing(table, "its newest version is damaged, so the one before was exported")
        return count

    def _rewind(self, place: int) -> None:
        with CannotWrite.on_failure():
            self._file.seek(place)
            self._file.truncate()

    def _note_missing(self, table: Table, reason: object) -> None:
        self._job.fail(str(reason), **{"shard" if isinstance(table, Shard) else "table": table.name})
        self.write([{"type": "missing", "table": table.name, "reason": str(reason)}])

    def write_log(self, log: Shard) -> int:
        start, moved_before = self._file.tell(), log.fragment_map.moved

        def write(snapshot: Snapshot) -> int:
            self._rewind(start)
            erasures, scopes = Erasures(), set()
            wanted = log.without_leftovers(snapshot)
            if self._only:
                if not log.fragment_map.moved.isdisjoint(self._hashes - moved_before):
                    raise Moved
                wanted += f" AND {has_hash(self._hashes)}"
            columns = [*COLUMNS, "scope_hash", "entry", "state"]
            for rows in scan(snapshot, columns, f"entry = '{tables.ERASURE_ENTRY}' AND {wanted}"):
                erasures.note(rows)
                self._tombstones.update(tombstones_among(rows))
            if log.damaged_versions:  # which may have held an erasure
                survivors, _ = survivors_in(log, self._job.store.tombstones.read()[0])
                erasures.seqs |= {(own.scope_id, *own.subject): own.tombstone.seq for own in survivors}
            # The newest fragments first: they are the small ones that upkeep will soon replace.
            for fragment in reversed(snapshot.get_fragments()):
                scanner = snapshot.scanner(fragments=[fragment], filter=wanted, batch_size=ROWS_AT_ONCE)
                for batch in scanner.to_batches():
                    rows = pa.Table.from_batches([batch])
                    rows = rows.filter(~erasures.void(rows)).filter(pc.field("entry") != tables.ERASURE_ENTRY)
                    scopes |= self._write_rows(of_scopes(rows, self._only) if self._only else rows)
            return len(scopes)

        return log.reading(log.latest(), write)

    def _write_rows(self, rows: pa.Table) -> set[str]:
        for row in (listed := rows.to_pylist()):
            self._analyzers.add(row["analyzer"] or "")
            if row["entry"] == tables.SCOPE_ENTRY:
                self._analyzers.add(orjson.loads(row["body"])["analyzer"])
        self.write(map(line_of, listed))
        self._job.advance(len(rows))
        return {row["scope_id"] for row in listed}

    def write_analyzers(self, table: Table) -> int:
        rows = table.reading(table.latest(), Snapshot.to_table).to_pylist()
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
        self.write({"type": "tombstone", "record": own._asdict()} for own in essential(self._tombstones))
        self.write(
            {"type": "revocation", "record": own._asdict()} for own in combined(self._revocations).values()
        )
