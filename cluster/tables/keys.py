"""A warm copy of the store's access keys, and the writes that change them."""

import asyncio
import dataclasses
import hashlib
import math
import secrets
import threading
import time
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

import pyarrow as pa

from cluster.concurrency.coalescer import Coalescer
from cluster.failpoints import failpoint
from cluster.store import BEGINNING, START, Position, Snapshot, Store, scan
from schemas.api.keys import CreateKey, KeyDescription, KeyRecord, KeyState, NewKey
from schemas.errors import ScopefuseError, SetupError
from schemas.fields import current_time
from schemas.storage import tables
from schemas.storage.tombstones import Revocation, combined, pseudonym

ID_PREFIX = "key_"
TOKEN_PREFIX = "sfk_"
SECONDS_BETWEEN_REVOCATION_READS = 1.0  # they matter only once the keys table has lost a commit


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
    def sort_key(self) -> str:
        """Sorts by age. Without the zone, a whole second comes before its fractions."""
        return f"{self.record.created_at.removesuffix('Z')} {self.id}"

    def revocation(self) -> Revocation | None:
        """None if it has lost nothing."""
        scopes = None if self.scopes is None else tuple(map(pseudonym, self.scopes))
        return Revocation(pseudonym(self.id), self.record.revoked_at, scopes) if self.seq > 1 else None

    def within(self, *revocations: Revocation | None) -> "Key":
        """Its next entry, or itself if they take nothing from it."""
        record = self.record
        for revocation in filter(None, revocations):
            scopes = record.scopes
            if scopes and revocation.scopes is not None:
                kept = set(revocation.scopes)
                scopes = [scope_id for scope_id in scopes if pseudonym(scope_id) in kept]
            record = dataclasses.replace(
                record, scopes=scopes, revoked_at=record.revoked_at or revocation.revoked_at
            )
        return self if record == self.record else Key(self.id, self.seq + 1, record)

    def row(self) -> dict[str, object]:
        return {"key_id": self.id, "seq": self.seq, "body": self.record.encode()}

    def description(self) -> KeyDescription:
        shown = {
            name: getattr(self.record, name) for name in KeyDescription.model_fields.keys() - {"id", "state"}
        }
        return KeyDescription(id=self.id, state=self.state, **shown)


class Keyring:
    """`find` belongs to one event loop. The other methods block, and are safe in any thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._position = START
        self._stored: dict[str, Key] = {}
        """As the keys table has them. `_by_id` has them as the revocations leave them."""
        self._behind: set[str] = set()
        """The ids for which the two differ."""
        self._revocations: dict[str, Revocation] = {}
        self._revocations_cursor = BEGINNING
        self._revocations_due = -math.inf
        self._ids_by_pseudonym: dict[str, str] = {}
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
        """The keys past a sort key, oldest first."""
        self._refresh()
        with self._lock:
            keys = list(self._by_id.values())
        return sorted((key for key in keys if key.sort_key > after), key=lambda key: key.sort_key)

    def create(self, request: CreateKey) -> NewKey:
        new = NewKey(id=ID_PREFIX + secrets.token_hex(8), token=TOKEN_PREFIX + secrets.token_hex(32))
        record = KeyRecord(
            token_sha256=_token_hash(new.token),
            role=request.role,
            scopes=None if request.all_scopes or request.admin else sorted(set(request.scopes or ())),
            created_at=current_time(),
            expires_at=request.expires,
            name=request.name,
            scope_prefix=request.scope_prefix,
        )
        self.enforce((), [Key(new.id, 1, record)])
        return new

    def revoke(self, key_id: str) -> KeyDescription:
        """Revoking again changes nothing."""
        self._refresh()
        if (key := self._by_id.get(key_id)) is None:
            # Not quoted, since it may be a token given by mistake.
            raise ScopefuseError("key_not_found", f"no key has that id; ids start with {ID_PREFIX}")
        self.enforce([Revocation(pseudonym(key_id), key.record.revoked_at or current_time())])
        self._refresh()
        return self._by_id[key_id].description()

    def leave_out(self, scope_id: str) -> None:
        """Take the scope from every key that names it, so that a later scope of that id is not opened by them.

        A prefix stays, since it stands for future scopes too.
        """
        narrowings = [
            Revocation(pseudonym(key.id), None, tuple(map(pseudonym, key.scopes - {scope_id})))
            for key in self.listed()
            if key.scopes and scope_id in key.scopes
        ]
        if narrowings or self._behind:
            self.enforce(narrowings)

    def revocations(self) -> list[Revocation]:
        """What its keys have lost."""
        return list(filter(None, map(Key.revocation, self.listed())))

    def enforce(self, revocations: Iterable[Revocation], offered: Collection[Key] = ()) -> list[Key]:
        """Put the revocations in both tables, and add the offered keys that the store lacks. Returns those."""
        self._refresh(with_revocations=True)  # the first reading is long, so before the commit lock
        table, new = self._store.keys, combined(revocations)

        def limited(key: Key) -> Key:
            name = pseudonym(key.id)
            return key.within(new.get(name), self._revocations.get(name))

        def attempt() -> list[Key]:
            snapshot = self._refresh()
            with self._lock:
                ids = self._behind.union(filter(None, map(self._ids_by_pseudonym.get, new)))
                changed = [key for id_ in ids if (key := limited(self._stored[id_])) is not self._stored[id_]]
                added = [limited(key) for key in offered if key.id not in self._stored]
            if rows := [key.row() for key in (*changed, *added)]:
                table.append(pa.Table.from_pylist(rows, tables.KEYS), snapshot)
            else:
                table.make_durable(table.latest())
            return added

        known = self._revocations
        stricter = [
            r for key, r in new.items() if key not in known or r.combined_with(known[key]) != known[key]
        ]
        try:
            # First, so that no entry of the keys table is ever the only copy.
            self._store.revocations.add(stricter)
        finally:
            added = table.committing(attempt)
        return added

    async def _refresh_in_thread(self, waiting: list[None]) -> list[None]:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._refresh)
        return waiting

    def _refresh(self, with_revocations: bool = False) -> Snapshot:
        failpoint("keys.before_read")
        with self._lock:
            try:
                snapshot = self._store.keys.latest()
                if self._store.keys.damaged_versions:  # the unreadable version may revoke a key
                    self._revocations_due = -math.inf
                    raise ValueError("its newest version is damaged; run `scopefuse compact`")
                has_changed = snapshot.version > self._position.version
                if has_changed or with_revocations or time.monotonic() >= self._revocations_due:
                    self._read_revocations()
                if has_changed:
                    self._store.keys.reading(snapshot, self._catch_up)
            # A TypeError is a field from a newer scopefuse, which might narrow the key.
            except (OSError, ValueError, TypeError, pa.ArrowException) as error:
                reason = str(error).partition("\n")[0]
                raise SetupError(f"cannot read the store's keys table: {reason}") from error
            return snapshot

    def _read_revocations(self) -> None:
        with suppress(ScopefuseError):  # the keys table is whole without them
            _, added, self._revocations_cursor = self._store.revocations.read(self._revocations_cursor)
            for name, revocation in combined(added).items():
                self._revocations[name] = revocation.combined_with(self._revocations.get(name, revocation))
                if name in self._ids_by_pseudonym:
                    self._index(self._stored[self._ids_by_pseudonym[name]])
        self._revocations_due = time.monotonic() + SECONDS_BETWEEN_REVOCATION_READS

    def _index(self, stored: Key) -> None:
        key = stored.within(self._revocations.get(name := pseudonym(stored.id)))
        self._stored[key.id], self._ids_by_pseudonym[name] = stored, key.id
        self._by_id[key.id] = self._by_token_hash[key.record.token_sha256] = key
        (self._behind.discard if key is stored else self._behind.add)(key.id)

    def _catch_up(self, snapshot: Snapshot) -> None:
        for rows in scan(snapshot, tables.KEYS.names, after_fragment=self._position.fragment):
            for row in rows.to_pylist():
                known = self._stored.get(row["key_id"])
                # A compaction brings old entries again, in any order.
                if known is None or row["seq"] > known.seq:
                    self._index(Key(row["key_id"], row["seq"], KeyRecord.decode(row["body"])))
        self._position = Position.of(snapshot)
