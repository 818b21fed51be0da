"""A temporary database, in which a job sorts more than fits in memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from schemas.errors import SetupError


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    try:
        # Without a name it is a file that vanishes with the process. Lance reads from threads of its own.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.execute("PRAGMA journal_mode = OFF")
            yield database
    except sqlite3.OperationalError as error:
        raise SetupError(f"cannot keep the rows in a temporary file ({error}); check TMPDIR") from None
