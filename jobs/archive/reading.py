"""An export that has been checked whole. Its entries wait in a temporary database."""

import functools
import hashlib
import sqlite3
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import ValidationError

from cluster.store import scope_hash
from cluster.tables.keys import Key
from jobs.archive import lines
from jobs.archive.lines import LINE, End, EntryLine, Header, Line
from jobs.ingest.pieces import Location
from jobs.runtime.job import Job
from schemas.errors import invalid, invalid_from
from schemas.storage.tombstones import Inventory, Revocation, Tombstone

MAX_LINE_BYTES = 128 * 2**20  # above an analyzer with the largest dictionary


class Export:
    def __init__(self, job: Job, file: Path, spool: sqlite3.Connection, only: Collection[str] = ()) -> None:
        """With ids, it keeps the entries of those scopes alone."""
        self.incarnations: dict[str, str] = {}
        self.analyzers: list[lines.AnalyzerLine] = []
        self.keys: list[Key] = []
        self.tombstones: list[Tombstone] = []
        self.revocations: list[Revocation] = []
        self.missing: list[lines.MissingLine] = []
        self._spool = spool
        job.begin(f"Checking {file.name}", None)
        spool.execute("CREATE TABLE entries (hash, scope, seq, family, artifact_id, line)")
        for line, raw in _lines(file):
            if not isinstance(line, EntryLine):
                self._note(line)
            elif not only or line.scope in only:
                row = scope_hash(line.scope), line.scope, line.seq, *line.subject, raw
                spool.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)", row)
                job.advance(1)
                if isinstance(line, lines.ScopeLine):
                    self.incarnations[line.scope] = line.record.incarnation
        spool.execute("CREATE INDEX in_order ON entries (hash, scope, seq, family, artifact_id)")

    def _note(self, line: Line) -> None:
        match line:
            case lines.AnalyzerLine():
                self.analyzers.append(line)
            case lines.KeyLine():
                self.keys.append(key := Key(line.id, line.seq, line.record))
                self.revocations += filter(None, [key.revocation()])
            case lines.TombstoneLine():
                self.tombstones.append(line.record)
            case lines.RevocationLine():
                self.revocations.append(line.record)
            case lines.MissingLine():
                self.missing.append(line)

    def inventory(self, scope_id: str) -> Inventory | None:
        if scope_id not in self.incarnations:
            return None
        found = self._of(scope_id, "family, artifact_id, min(seq)", "GROUP BY family, artifact_id")
        return Inventory(self.incarnations[scope_id], {(family, id_): seq for family, id_, seq in found})

    def span(self, scope_id: str) -> tuple[int, int]:
        """Its first and last sequence number."""
        first, last = self._of(scope_id, "min(seq), max(seq)").fetchone()
        return first, last

    def entries(self, scope_id: str) -> Iterator[tuple[tuple[str, str], bytes]]:
        """Each one's family and id, and its line, oldest first."""
        found = self._of(scope_id, "family, artifact_id, line", "ORDER BY seq, rowid")
        return (((family, id_), raw) for family, id_, raw in found)

    def _of(self, scope_id: str, columns: str, order: str = "") -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM entries WHERE hash = ? AND scope = ? {order}"
        return self._spool.execute(query, [scope_hash(scope_id), scope_id])


def _lines(file: Path) -> Iterator[tuple[Line, bytes]]:
    digest, is_whole = hashlib.sha256(), False
    with file.open("rb") as opened:
        for number, raw in enumerate(iter(functools.partial(opened.readline, MAX_LINE_BYTES), b""), 1):
            location = Location(str(file), "line", number)
            try:
                line = LINE.validate_json(raw)
            except ValidationError as error:
                fault = invalid_from(error.errors())
                unknown = invalid([], f"is not the header of an export that this scopefuse reads ({fault})")
                raise location.refusal(unknown if number == 1 else fault) from None
            if is_whole or isinstance(line, Header) != (number == 1):
                raise location.refusal(
                    invalid([], "is out of place: an export runs from its header to its end")
                )
            if (is_whole := isinstance(line, End)) and line != End(type="end", sha256=digest.hexdigest()):
                raise location.refusal(
                    invalid(["sha256"], "does not match the lines before it, so the file has changed")
                )
            digest.update(raw)
            yield line, raw
    if not is_whole:
        raise invalid([], f"{file} lacks its last line, so it has been cut short")
