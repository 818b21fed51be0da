"""Keeping both copies of every erasure and revocation whole. Each is made again from the other."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from cluster.maintenance.watch import Watch
from cluster.store import START, LogTable, Position, Store
from cluster.store.cleaning import repair
from cluster.store.entries import tuples
from cluster.store.erasures import COLUMNS, erasures_among
from cluster.store.scope_group import ScopeGroup
from cluster.store.tombstones import (
    copy_rows,
    erasure_row,
    last_seqs_by_hash,
    rows_of_every_file,
    tombstones_in,
)
from cluster.tables.keys import Key, Keyring
from schemas.api.keys import KeyRecord
from schemas.errors import ScopefuseError, SetupError
from schemas.fields import current_time
from schemas.storage import tables
from schemas.storage.tombstones import (
    WHOLE_SCOPE,
    Inventory,
    Revocation,
    Tombstone,
    by_scope,
    combined,
    essential,
    pseudonym,
)

SECONDS_BETWEEN_FULL_ROUNDS = 3600
SCOPES_AT_ONCE = 2000
UNREADABLE = ScopefuseError, SetupError

LogTables = Callable[[], Iterable[LogTable]]


class MissedErasure(NamedTuple):
    """An artifact or scope that a log still holds, though a tombstone covers it."""

    scope_id: str
    subject: tuple[str, str]
    tombstone: Tombstone


def inventories_in(group: ScopeGroup) -> dict[str, Inventory]:
    """Of a new group's scopes that exist."""
    if not group.scope_ids:
        return {}
    keys = group.take_changes()
    inventories = {scope_id: Inventory(record.incarnation, {}) for scope_id, record in group.records.items()}
    for scope_id, family, id_, seq, entry in tuples(keys, *COLUMNS, "entry"):
        if entry != tables.ERASURE_ENTRY and scope_id in inventories:
            inventories[scope_id].created.setdefault((family, id_), seq)
    return inventories


def inventory_of(store: Store, scope_id: str) -> Inventory | None:
    return inventories_in(store.group_of(scope_id)).get(scope_id)


def missed_erasures_in(
    table: LogTable, tombstones: Iterable[Tombstone]
) -> tuple[list[MissedErasure], ScopeGroup]:
    """With the group that has read their scopes."""
    grouped = by_scope(tombstones)
    group = ScopeGroup(table, [id_ for id_ in table.scope_records() if pseudonym(id_) in grouped])
    missed_erasures = [
        MissedErasure(scope_id, subject, tombstone)
        for scope_id, inventory in inventories_in(group).items()
        for subject, tombstone in inventory.covered_by(grouped[pseudonym(scope_id)]).items()
    ]
    return missed_erasures, group


class Reconciler:
    """It passes over a log table or a keys table that cannot be read or written, which others report."""

    def __init__(self, store: Store, watch: Watch) -> None:
        self._watch = watch
        self._store = store
        self._keyring = Keyring(store)
        self._positions: dict[LogTable, Position] = {}
        self._damaged: set[LogTable] = set()
        """Their repair may give up an erasure."""
        self._keys_version = 0
        self._sizes = [0, 0]
        self._next_full_round = -math.inf

    def run_round(self, log_tables: LogTables) -> None:
        """Copies what a killed process, or a release that keeps no tombstones, has left in one table."""
        store = self._store
        snapshots = store.tombstones.latest(), store.revocations.latest()
        sizes = [0 if snapshot is None else snapshot.count_rows() for snapshot in snapshots]
        has_shrunk = any(now < before for now, before in zip(sizes, self._sizes, strict=True))
        if has_shrunk or time.monotonic() >= self._next_full_round:
            self.run_full_round(log_tables)
        self._sizes = sizes
        new, positions = set(), {}
        for table in log_tables():
            with suppress(*UNREADABLE):
                if not self._watch.is_at(table, (position := self._positions.get(table, START)).version):
                    tombstones, positions[table] = tombstones_in(table, position)
                    new.update(tombstones)
                if table.damaged_versions:
                    self._damaged.add(table)
                elif table in self._damaged:
                    self.run_full_round(log_tables)
                    self._damaged.remove(table)
        copy_tombstones(store, new)
        self._positions |= positions
        with suppress(*UNREADABLE):
            if (version := store.keys.latest().version) > self._keys_version:
                self._keyring.enforce(self._keyring.revocations())
                self._keys_version = version

    def run_full_round(self, log_tables: LogTables) -> int:
        """Returns how many artifacts and scopes it had to erase."""
        store, erased = self._store, 0
        for copy in (store.tombstones, store.revocations):
            if copy.latest() is not None:
                repair(copy.table)
        # Before the logs, which get every erasure first.
        copies, revocations, _ = store.tombstones.read()
        self._reconcile_revocations(revocations)
        wanted, uncopied = store.by_table(copies, lambda tombstone: tombstone.scope_hash), set()
        for table in log_tables():
            with suppress(*UNREADABLE):
                held, self._positions[table] = tombstones_in(table)
                everything = set(essential([*held, *wanted.get(table, ())]))
                uncopied |= everything
                lacking = list(by_scope(everything.difference(held)).values())
                for start in range(0, len(lacking), SCOPES_AT_ONCE):
                    renewed = self._enter(table, lacking[start : start + SCOPES_AT_ONCE])
                    uncopied.update(renewed)
                    erased += len(renewed)
        store.tombstones.add(uncopied.difference(copies))
        self._next_full_round = time.monotonic() + SECONDS_BETWEEN_FULL_ROUNDS
        return erased

    def _reconcile_revocations(self, spare: list[Revocation]) -> None:
        """Those of keys that the keys table lacks have their other copy among the tombstones."""
        _, recorded, _ = self._store.revocations.read()
        applied: list[Revocation] = []
        with suppress(*UNREADABLE):
            self._keyring.enforce([*spare, *recorded, *self._keyring.revocations()])
            applied = self._keyring.revocations()
        with_keys = {revocation.key for revocation in applied}
        unapplied = {kept for key, kept in combined([*spare, *recorded]).items() if key not in with_keys}
        self._store.tombstones.add(unapplied.difference(spare))

    def _enter(self, table: LogTable, scopes: list[list[Tombstone]]) -> list[Tombstone]:
        """Put each scope's tombstones in its log, and erase what they cover. Returns those erasures' tombstones."""
        # Without an incarnation, it may be another scope's of that id.
        certain = (tombstone for of_scope in scopes for tombstone in of_scope if tombstone.incarnation)
        missed_erasures, group = missed_erasures_in(table, certain)
        for missed in missed_erasures:
            if missed.subject == WHOLE_SCOPE:
                self._keyring.leave_out(missed.scope_id)

        def attempt() -> list[Tombstone] | None:
            seqs = last_seqs_by_hash(end := table.end(), [of_scope[0].scope_hash for of_scope in scopes])
            if missed_erasures and len(erasures_among(group.take_changes())):
                return None  # an id may have been taken again
            rows = [row for some in scopes for row in copy_rows(some, seqs.get(some[0].scope_hash, 0))]
            seqs |= {row["scope_hash"]: row["seq"] for row in rows}
            renewed = []
            for scope_id, subject, old in missed_erasures:
                seq = seqs[old.scope_hash] = seqs[old.scope_hash] + 1
                renewed.append(tombstone := old.at(seq))
                rows.append(erasure_row(scope_id, subject, tombstone, current_time()))
            table.append(pa.Table.from_pylist(rows, tables.SHARD), end.snapshot)
            return renewed

        renewed = table.committing(attempt, takes_lock=True)
        return self._enter(table, scopes) if renewed is None else renewed


def copy_tombstones(store: Store, tombstones: Collection[Tombstone]) -> None:
    """Those that have no second copy yet."""
    if hashes := {tombstone.scope_hash for tombstone in tombstones}:
        copies, _, _ = store.tombstones.read(hashes=hashes if len(hashes) < SCOPES_AT_ONCE else None)
        store.tombstones.add(set(essential([*copies, *tombstones])).difference(copies))


def reconcile(store: Store, rebuild: bool = False) -> int:
    if rebuild:
        drop_unreadable_copies(store)
    return Reconciler(store, Watch(0)).run_full_round(store.log_tables)


def drop_unreadable_copies(store: Store) -> None:
    """It raises instead, unless the tables that they are made from can be read."""
    for name in tombstone_problems(store):
        if name == store.revocations.table.name:
            Keyring(store).listed()
        else:
            for table in store.log_tables():
                tombstones_in(table)
        with store.table(name).failing_clearly():
            store.storage_of(name).delete_all()


def tombstone_problems(store: Store) -> dict[str, str]:
    """By table."""
    problems = {}
    for copy in (store.tombstones, store.revocations):
        try:
            copy.read()
        except ScopefuseError as error:
            cause = error.__cause__ or error
            problems[copy.table.name] = f"unreadable: {cause}; `scopefuse compact` makes another"
    return problems


def salvage_revocations(store: Store) -> None:
    """Before a damaged version of the keys table is given up. Its rows are in a file that no other version names."""
    store.keys.latest()
    if store.keys.damaged_versions:
        rows = rows_of_every_file(store.keys)
        keys = (Key(row["key_id"], row["seq"], KeyRecord.decode(row["body"])) for row in rows)
        store.revocations.add(combined(filter(None, map(Key.revocation, keys))).values())
