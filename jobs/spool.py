"""Checked rows, waiting on disk until the whole load is known to be good."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import orjson

from jobs.jsonl import Place
from schemas.errors import SetupError, invalid
from schemas.rows import Row

TABLE = """
    CREATE TABLE rows (scope TEXT, id TEXT, file INTEGER, line INTEGER, item BLOB, UNIQUE (scope, id));
    CREATE INDEX rows_by_scope ON rows (scope);
"""


class Spool:
    """SQLite finds repeated ids and brings each scope's rows together, in bounded memory."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._database.executescript(TABLE)
        self._file_numbers: dict[str, int] = {}

    def add(self, place: Place, row: Row) -> None:
        key = row.scope_id, row.item["artifact_id"]
        file_number = self._file_numbers.setdefault(place.file, len(self._file_numbers))
        values = *key, file_number, place.line, orjson.dumps(row.item)
        try:
            self._database.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", values)
        except sqlite3.IntegrityError:
            found = self._database.execute("SELECT file, line FROM rows WHERE scope = ? AND id = ?", key)
            file_number, line = found.fetchone()
            first = Place(list(self._file_numbers)[file_number], line)
            raise invalid(["id"], f"{key[1]!r} is already in scope {key[0]!r}, from {first}") from None

    def counts(self) -> tuple[int, int]:
        """Of rows, and of scopes."""
        rows, scopes = self._database.execute("SELECT count(*), count(DISTINCT scope) FROM rows").fetchone()
        return rows, scopes

    def items(self) -> Iterator[tuple[str, bytes]]:
        """Each row's scope and encoded item: scope by scope, and within one in the order read."""
        return self._database.execute("SELECT scope, item FROM rows ORDER BY scope, rowid")


@contextmanager
def temporary_spool() -> Iterator[Spool]:
    try:
        # A database without a name is a file that vanishes with the process, however that ends.
        with closing(sqlite3.connect("")) as database:
            yield Spool(database)
    except sqlite3.OperationalError as error:
        raise SetupError(f"cannot keep the rows in a temporary file ({error}); check TMPDIR") from None
