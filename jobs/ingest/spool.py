"""Checked rows, waiting on disk until the whole load is known to be good."""

import sqlite3
from collections.abc import Iterator

from jobs.ingest.pieces import Location
from schemas.errors import invalid

# No index, which would take longer to keep than the rows take to sort.
TABLE = "CREATE TABLE rows (hash INTEGER, scope TEXT, id TEXT, derived, number, item TEXT, file)"

SpooledRow = tuple[int, str, str, bool, int, str]
"""Its scope's hash and id, its own id and whether that was derived, its number in the file, and the item as JSON."""


class Spool:
    """SQLite finds repeated ids and brings each scope's rows together, in bounded memory."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._database.execute(TABLE)
        self._files: dict[tuple[str, str], int] = {}

    def add(self, start: Location, rows: list[SpooledRow]) -> None:
        file = self._files.setdefault((start.file, start.unit), len(self._files))
        self._database.executemany(f"INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, {file:d})", rows)

    def drop_copies(self) -> int:
        firsts = "SELECT min(rowid) FROM rows WHERE derived GROUP BY scope, id"
        return self._database.execute(f"DELETE FROM rows WHERE derived AND rowid NOT IN ({firsts})").rowcount

    def first(self, count: int) -> Iterator[tuple[str, str]]:
        """Scopes and items, in the order read."""
        return self._database.execute("SELECT scope, item FROM rows ORDER BY rowid LIMIT ?", [count])

    def refuse_repeated_ids(self) -> None:
        repeated = "SELECT scope, id FROM rows GROUP BY scope, id HAVING count(*) > 1 LIMIT 1"
        for key in self._database.execute(repeated).fetchall():
            places = "SELECT file, number FROM rows WHERE scope = ? AND id = ? ORDER BY rowid LIMIT 2"
            files = list(self._files)
            first, second = (
                Location(files[file][0], files[file][1], number)
                for file, number in self._database.execute(places, key)
            )
            raise second.refusal(invalid(["id"], f"{key[1]!r} is already in scope {key[0]!r}, from {first}"))

    def counts(self) -> tuple[int, int]:
        """Of rows, and of scopes."""
        rows, scopes = self._database.execute("SELECT count(*), count(DISTINCT scope) FROM rows").fetchone()
        return rows, scopes

    def hashes_of_scopes_with(self, rows: int) -> list[int]:
        found = self._database.execute("SELECT hash FROM rows GROUP BY hash HAVING count(*) >= ?", [rows])
        return [hash_ for (hash_,) in found]

    def items(self, shards: int = 1) -> Iterator[tuple[str, str, str]]:
        """Each row's scope, id and item: shard by shard, scope by scope, and then in the order read."""
        return self._database.execute(
            "SELECT scope, id, item FROM rows ORDER BY hash % ?, hash, scope, rowid", [shards]
        )
