"""A warm copy of the store's access keys, and the writes that change them."""

import asyncio
import dataclasses
import functools
import hashlib
import math
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow as pa

from cluster.coalescer import Coalescer
from cluster.store import START, Position, Snapshot, Store, scan
from schemas import tables
from schemas.errors import ScopefuseError, SetupError
from schemas.fields import format_time
from schemas.keys import CreateKey, KeyDescription, KeyRecord, KeyState, NewKey

ID_PREFIX = "key_"
TOKEN_PREFIX = "sfk_"


def _token_hash(token: str) -> str:
    """A token is 256 random bits, so neither a salt nor a slow hash would make it harder to guess."""
    return hashlib.sha256(token.encode()).hexdigest()


class Key:
    """A key's newest entry, in the form that is quickest to check."""

    __slots__ = ("_deadline", "id", "record", "scopes", "seq")

    def __init__(self, key_id: str, seq: int, record: KeyRecord) -> None:
        self.id = key_id
        self.seq = seq
        self.record = record
        self.scopes = None if record.scopes is None else frozenset(record.scopes)
        expiry = record.expires_at
        self._deadline = math.inf if expiry is None else datetime.fromisoformat(expiry).timestamp()

    @property
    def state(self) -> KeyState:
        if self.record.revoked_at is not None:
            return "revoked"
        return "active" if time.time() < self._deadline else "expired"

    @property
    def place(self) -> str:
        """Sorts by age. Without the zone, a whole second comes before its fractions."""
        return f"{self.record.created_at.removesuffix('Z')} {self.id}"

    def row(self) -> dict[str, object]:
        return {"key_id": self.id, "seq": self.seq, "body": self.record.encode()}

    def description(self) -> KeyDescription:
        return KeyDescription(
            id=self.id,
            role=self.record.role,
            scopes=self.record.scopes,
            state=self.state,
            created_at=self.record.created_at,
            expires_at=self.record.expires_at,
            revoked_at=self.record.revoked_at,
        )


class Keyring:
    """`find` belongs to one event loop. The other methods block, and are safe in any thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._position = START
        self._by_id: dict[str, Key] = {}
        self._by_token_hash: dict[str, Key] = {}
        self._lock = threading.Lock()
        self._refreshes: Coalescer[None, None] = Coalescer(self._refresh_in_thread, lanes=1)
        # Its own thread: every request waits for a refresh, which must not queue behind loading scopes.
        self._thread = ThreadPoolExecutor(1, "keys")

    async def find(self, token: str) -> Key | None:
        """Whether the table is read depends on the table alone, so a wrong token costs what a right one does."""
        if self._position is START or not self._store.keys.is_surely_latest(self._position.version):
            await self._refreshes.submit(None)
        return self._by_token_hash.get(_token_hash(token))

    def listed(self, after: str = "") -> list[Key]:
        """The keys past a place, oldest first."""
        self._refresh()
        with self._lock:
            keys = list(self._by_id.values())
        return sorted((key for key in keys if key.place > after), key=lambda key: key.place)

    def create(self, request: CreateKey) -> NewKey:
        new = NewKey(id=ID_PREFIX + secrets.token_hex(8), token=TOKEN_PREFIX + secrets.token_hex(32))
        record = KeyRecord(
            token_sha256=_token_hash(new.token),
            role=request.role,
            scopes=None if request.scopes is None else sorted(set(request.scopes)),
            created_at=format_time(datetime.now(UTC)),
            expires_at=request.expires,
        )
        self._write(lambda: Key(new.id, 1, record))
        return new

    def revoke(self, key_id: str) -> KeyDescription:
        """Revoking again changes nothing."""

        def revoked() -> Key:
            if (key := self._by_id.get(key_id)) is None:
                # Not quoted, since it may be a token given by mistake.
                raise ScopefuseError("key_not_found", f"no key has that id; ids start with {ID_PREFIX}")
            if key.state == "revoked":
                return key
            record = dataclasses.replace(key.record, revoked_at=format_time(datetime.now(UTC)))
            return Key(key_id, key.seq + 1, record)

        return self._write(revoked).description()

    def leave_out(self, scope_id: str) -> None:
        """Take the scope from every key that names it, so that a later scope of that id is not opened by them."""

        def narrowed(key_id: str) -> Key:
            key = self._by_id[key_id]
            scopes = [other for other in key.record.scopes or () if other != scope_id]
            return Key(key_id, key.seq + 1, dataclasses.replace(key.record, scopes=scopes))

        for key in self.listed():
            if scope_id in (key.scopes or ()):
                self._write(functools.partial(narrowed, key.id))

    def restore(self, keys: list[Key]) -> None:
        """Those that the store lacks."""
        table = self._store.keys

        def attempt() -> None:
            snapshot = self._refresh()
            if rows := [key.row() for key in keys if key.id not in self._by_id]:
                table.append(pa.Table.from_pylist(rows, tables.KEYS), snapshot)

        table.committing(attempt)

    def _write(self, edit: Callable[[], Key]) -> Key:
        """Return the edit's key once it is on disk. The edit runs again after a lost race."""
        self._refresh()  # before waiting for a turn, since the first reading is the long one
        table = self._store.keys

        def attempt() -> Key:
            snapshot = self._refresh()
            key = edit()
            if key is self._by_id.get(key.id):
                table.make_durable(table.latest())
            else:
                table.append(pa.Table.from_pylist([key.row()], tables.KEYS), snapshot)
            return key

        return table.committing(attempt)

    async def _refresh_in_thread(self, waiting: list[None]) -> list[None]:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._refresh)
        return waiting

    def _refresh(self) -> Snapshot:
        with self._lock:
            try:
                snapshot = self._store.keys.latest()
                if self._store.keys.damaged_versions:  # the unreadable version may revoke a key
                    raise ValueError("its newest version is damaged; run `scopefuse compact`")
                if snapshot.version > self._position.version:
                    self._store.keys.reading(snapshot, self._catch_up)
            # A TypeError is a field from a newer scopefuse, which might narrow the key.
            except (OSError, ValueError, TypeError, pa.ArrowException) as error:
                reason = str(error).partition("\n")[0]
                raise SetupError(f"cannot read the store's keys table: {reason}") from error
            return snapshot

    def _catch_up(self, snapshot: Snapshot) -> None:
        for rows in scan(snapshot, tables.KEYS.names, after_fragment=self._position.fragment):
            for row in rows.to_pylist():
                known = self._by_id.get(row["key_id"])
                # A compaction brings old entries again, in any order.
                if known is None or row["seq"] > known.seq:
                    key = Key(row["key_id"], row["seq"], KeyRecord.decode(row["body"]))
                    self._by_id[key.id] = self._by_token_hash[key.record.token_sha256] = key
        self._position = Position.of(snapshot)
