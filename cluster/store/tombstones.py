"""The two places of a tombstone: an erasure entry in its scope's log, and a table that holds second copies."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from lance.file import LanceFileReader

from cluster.store.cleaning import data_files, old_versions, remove_versions, repair
from cluster.store.cursor import BEGINNING, START, Cursor, Position
from cluster.store.entries import has_hash, scope_hash, tuples
from cluster.store.erasures import COLUMNS, erasures_among, has_nameless_erasure, last_wipe
from cluster.store.log_table import LogEnd, LogTable
from cluster.store.merging import SMALL_BYTES, plan_merges, run_merge, unchanged
from cluster.store.scope_log import StartAgain
from cluster.store.table import MAGIC, Snapshot, Table, scan, versions_in
from schemas.storage import tables
from schemas.storage.tombstones import Revocation, Tombstone, pseudonym

COPY = "tombstone"
"""The `family` of an erasure entry that voids nothing, and only carries a tombstone from elsewhere."""
COMMITS_BETWEEN_MERGES = 32


def tombstones_among(rows: pa.Table) -> list[Tombstone]:
    erasures = erasures_among(rows)
    columns = [name for name in (*COLUMNS, "scope_hash", "state") if name in erasures.column_names]
    return list(map(tombstone_of, erasures.select(columns).to_pylist())) if len(erasures) else []


def tombstone_of(row: dict[str, Any]) -> Tombstone:
    """An entry from a release that kept none gives what it can."""
    if row["state"]:
        return Tombstone.decode(row["state"])
    scope_id, seq, family, artifact_id = row["scope_id"], row["seq"], row["family"], row["artifact_id"]
    scope = scope_id if scope_id.startswith("/") else pseudonym(scope_id)
    hash_ = row.get("scope_hash") or scope_hash(scope_id)
    return Tombstone(scope, hash_, seq, None, family, artifact_id and pseudonym(artifact_id)).at(seq)


def erasure_row(scope_id: str, subject: tuple[str, str], tombstone: Tombstone, now: str) -> dict[str, Any]:
    key = {"scope_id": scope_id, "seq": tombstone.seq, "family": subject[0], "artifact_id": subject[1]}
    entry = {
        "entry": tables.ERASURE_ENTRY,
        "body": orjson.dumps({"erased_at": now}),
        "state": tombstone.encode(),
    }
    return key | entry | {"scope_hash": tombstone.scope_hash}


def with_erased_ids(rows: pa.Table, held_ids: Callable[[str], Iterable[str]]) -> pa.Table:
    """For a reader that holds these ids of each family: gives purged erasures back those that their tombstones hash.

    It raises `StartAgain` if an erasure has taken rows that cannot be told.
    """
    if not has_nameless_erasure(rows) and not last_wipe(rows):
        return rows
    is_nameless = pc.and_(pc.equal(rows["entry"], tables.ERASURE_ENTRY), pc.equal(rows["artifact_id"], ""))
    tombstones = tombstones_among(nameless := rows.filter(is_nameless))
    if COPY in nameless["family"].to_pylist() or not all(tombstone.artifact for tombstone in tombstones):
        raise StartAgain
    wanted = {(tombstone.family, tombstone.artifact): "" for tombstone in tombstones}
    for family in {family for family, _ in wanted}:
        wanted |= {key: id_ for id_ in held_ids(family) if (key := (family, pseudonym(id_))) in wanted}
    found = pa.array([wanted[tombstone.family, tombstone.artifact] for tombstone in tombstones], pa.string())
    ids = pc.replace_with_mask(rows["artifact_id"].combine_chunks(), is_nameless.combine_chunks(), found)
    return rows.set_column(rows.column_names.index("artifact_id"), rows.field("artifact_id"), ids)


def tombstones_in(table: LogTable, after: Position = START) -> tuple[list[Tombstone], Position]:
    columns = [*COLUMNS, "scope_hash", "entry", "state"]
    rows, position = table.entries(columns, f"entry = '{tables.ERASURE_ENTRY}'", after)
    return tombstones_among(rows), position


def last_seqs_by_hash(end: LogEnd, hashes: Collection[int]) -> dict[int, int]:
    """For writing tombstones, whose scopes have no ids. It raises unless they are all in that table."""
    if not end.table.moved(end.snapshot).isdisjoint(hashes):
        raise StartAgain
    return end.table.last_seqs(end.snapshot, "scope_hash", hashes)


def copy_rows(tombstones: Collection[Tombstone], last_seq: int) -> list[dict[str, Any]]:
    """Of one scope. They take its next numbers, and leave it beyond every tombstone's copy."""
    first = max(last_seq, *(tombstone.seq for tombstone in tombstones), 0) + 1
    common = {"entry": tables.ERASURE_ENTRY, "family": COPY, "artifact_id": ""}
    return [
        common | {"scope_id": copy.scope, "scope_hash": copy.scope_hash, "seq": seq, "state": copy.encode()}
        for seq, copy in enumerate(tombstones, first)
    ]


def rows_of_every_file(table: Table) -> Iterator[dict[str, Any]]:
    """Whether or not a version names it."""
    storage = table.storage
    with table.failing_clearly():
        for name in data_files(table):
            if name.endswith(".lance") and storage.read(f"data/{name}").endswith(MAGIC):
                reader = LanceFileReader(f"{storage.uri}/data/{name}", storage.options)
                yield from reader.read_all().to_table().to_pylist()


class TombstoneTable:
    """Rows are only added. It is a second copy, so a write makes it anew if it is lost, and repairs it."""

    def __init__(self, open_table: Callable[[], Table], create: Callable[[Table], None]) -> None:
        self._open_table, self._create = open_table, create
        self.table = open_table()
        self._waiting: list[Tombstone] = []
        self._next_commit: Future[None] | None = None
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, self.table.name)

    def latest(self) -> Snapshot | None:
        """None if there is no such table."""
        try:
            if self.table.last_seen is not None:
                return self.table.latest()
        except Exception:
            self.table = self._open_table()  # it may have been lost, or made anew
        with self.table.failing_clearly():
            return self.table.latest() if versions_in(self.table.storage) else None

    def read(
        self, after: Cursor = BEGINNING, hashes: Collection[int] | None = None
    ) -> tuple[list[Tombstone], list[Revocation], Cursor]:
        """A merge brings old ones again. With hashes, only the tombstones of those scopes."""
        if (snapshot := self.latest()) is None:
            return [], [], BEGINNING
        table = self.table
        position = after.position_in(table)

        def read(kept: Snapshot) -> tuple[list[Tombstone], list[Revocation], Cursor]:
            where = None if hashes is None else has_hash(hashes)
            tombstones, revocations = [], []
            for rows in scan(kept, tables.TOMBSTONES.names, where, position.fragment):
                for body, hash_ in tuples(rows):
                    if hash_ is None:
                        revocations.append(Revocation.decode(body))
                    else:
                        tombstones.append(Tombstone.decode(body))
            return tombstones, revocations, BEGINNING.advanced_to(table, kept, {})

        return table.reading(snapshot, read)

    def add(self, records: Collection[Tombstone | Revocation]) -> None:
        if not records:
            return
        if self.latest() is None:
            self._create(self.table)
        table = self.table
        repair(table)
        bodies = [record.encode() for record in records]
        hashes = [getattr(record, "scope_hash", None) for record in records]
        rows = pa.table([bodies, hashes], schema=tables.TOMBSTONES)
        if table.add(rows).version % COMMITS_BETWEEN_MERGES == 0:
            for merge in plan_merges(table, (), SMALL_BYTES):
                run_merge(table, merge, unchanged)
            remove_versions(table, old_versions(table)[:-COMMITS_BETWEEN_MERGES])

    def add_soon(self, tombstones: Iterable[Tombstone]) -> Future[None]:
        """All who wait share the next commit, which takes no thread that others need."""
        with self._lock:
            self._waiting += tombstones
            if self._next_commit is None:
                self._next_commit = self._thread.submit(self._add_waiting)
            return self._next_commit

    def _add_waiting(self) -> None:
        with self._lock:
            waiting, self._waiting, self._next_commit = self._waiting, [], None
        self.add(waiting)
