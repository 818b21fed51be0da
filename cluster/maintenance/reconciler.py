"""Keeping both copies of every erasure and revocation whole. Each is made again from the other."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson
import pyarrow as pa

from cluster.store import START, Moved, Position, Shard, Snapshot, Store, has_hash, scan
from cluster.store.cleaning import repair
from cluster.store.erasures import erasures_among
from cluster.store.scope_group import ScopeGroup
from cluster.store.tombstones import copy_rows, rows_of_every_file, tombstones_in
from cluster.tables.keys import Key, Keyring
from schemas.api.keys import KeyRecord
from schemas.errors import ScopefuseError, SetupError
from schemas.fields import format_time
from schemas.storage import tables
from schemas.storage.tombstones import (
    WHOLE_SCOPE,
    Life,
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


class Survivor(NamedTuple):
    """Something that a log still holds, though a tombstone covers it."""

    scope_id: str
    subject: tuple[str, str]
    tombstone: Tombstone


def log_of(store: Store, hash_: int) -> Shard:
    home = store.home_of(hash_)
    return store.own_table(hash_) if hash_ in home.fragment_map.moved else home


def by_log(store: Store, tombstones: Iterable[Tombstone]) -> dict[Shard, list[Tombstone]]:
    """As far as this process knows of moves."""
    grouped = defaultdict(list)
    for tombstone in tombstones:
        grouped[log_of(store, tombstone.scope_hash)].append(tombstone)
    return grouped


def lives_in(cohort: ScopeGroup) -> dict[str, Life]:
    """Of a new cohort's scopes that exist."""
    keys = cohort.take_news()
    lives = {scope_id: Life(record.incarnation, {}) for scope_id, record in cohort.records.items()}
    columns = ("scope_id", "family", "artifact_id", "seq", "entry")
    for scope_id, family, id_, seq, entry in zip(*keys.select(columns).to_pydict().values(), strict=True):
        if entry != tables.ERASURE_ENTRY and scope_id in lives:
            lives[scope_id].created.setdefault((family, id_), seq)
    return lives


def life_of(store: Store, scope_id: str) -> Life | None:
    return store.following(scope_id, lambda log: lives_in(ScopeGroup(log, [scope_id]))).get(scope_id)


def survivors_in(log: Shard, tombstones: Iterable[Tombstone]) -> tuple[list[Survivor], ScopeGroup]:
    """With the cohort that has read their scopes."""
    grouped = by_scope(tombstones)
    cohort = ScopeGroup(log, [scope_id for scope_id in log.scope_records() if pseudonym(scope_id) in grouped])
    survivors = [
        Survivor(scope_id, subject, tombstone)
        for scope_id, life in lives_in(cohort).items()
        for subject, tombstone in life.covered_by(grouped[pseudonym(scope_id)]).items()
    ]
    return survivors, cohort


class Reconciler:
    """It passes over a log or a keys table that cannot be read or written, which others report."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._keyring = Keyring(store)
        self._positions: dict[Shard, Position] = {}
        self._damaged: set[Shard] = set()
        """Their repair may give up an erasure."""
        self._keys_version = 0
        self._sizes = [0, 0]
        self._next_full_round = -math.inf

    def run_round(self) -> None:
        """Copies what a killed process, or a release that keeps no tombstones, has left in one table."""
        store = self._store
        snapshots = store.tombstones.latest(), store.revocations.latest()
        sizes = [0 if snapshot is None else snapshot.count_rows() for snapshot in snapshots]
        has_shrunk = any(now < before for now, before in zip(sizes, self._sizes, strict=True))
        if has_shrunk or time.monotonic() >= self._next_full_round:
            self.run_full_round()
        self._sizes = sizes
        news, positions = set(), {}
        for log in store.logs():
            with suppress(*UNREADABLE):
                seen, snapshot = self._positions.get(log, START), log.latest()
                if log.damaged_versions:
                    self._damaged.add(log)
                elif log in self._damaged:
                    self.run_full_round()
                    self._damaged.remove(log)
                if snapshot.version > seen.version:
                    log.moved(snapshot)
                    news.update(tombstones_in(log, snapshot, seen))
                    positions[log] = Position.of(snapshot)
        copy_tombstones(store, news)
        self._positions |= positions
        with suppress(*UNREADABLE):
            if (version := store.keys.latest().version) > self._keys_version:
                self._keyring.enforce(self._keyring.revocations())
                self._keys_version = version

    def run_full_round(self) -> int:
        """Returns how many artifacts and scopes it had to erase."""
        store, erased = self._store, 0
        for copy in (store.tombstones, store.revocations):
            if copy.latest() is not None:
                repair(copy.table)
        # Before the logs, which get every erasure first.
        copies, revocations, _ = store.tombstones.read()
        self._reconcile_revocations(revocations)
        for home in store.shards():
            with suppress(*UNREADABLE):
                home.moved()
        wanted, uncopied = by_log(store, copies), set()
        for log in store.logs():
            with suppress(*UNREADABLE):
                held = set(tombstones_in(log, snapshot := log.latest()))
                everything = set(essential([*held, *wanted.get(log, ())]))
                uncopied |= everything
                self._positions[log] = Position.of(snapshot)
                lacking = list(by_scope(everything - held).values())
                for start in range(0, len(lacking), SCOPES_AT_ONCE):
                    renewed = self._enter(log, lacking[start : start + SCOPES_AT_ONCE])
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
        unapplied = combined([*spare, *recorded]).items()
        with_keys = {revocation.key for revocation in applied}
        self._store.tombstones.add({own for key, own in unapplied if key not in with_keys}.difference(spare))

    def _enter(self, log: Shard, scopes: list[list[Tombstone]]) -> list[Tombstone]:
        """Put each scope's tombstones in its log, and erase what they cover. Returns those erasures' own."""
        # Without an incarnation, it may be another scope's of that id.
        survivors, cohort = survivors_in(log, (t for own in scopes for t in own if t.incarnation))
        for survivor in survivors:
            if survivor.subject == WHOLE_SCOPE:
                self._keyring.leave_out(survivor.scope_id)

        def attempt() -> list[Tombstone] | None:
            seqs = _last_seqs(log, snapshot := log.latest(), [own[0].scope_hash for own in scopes])
            if len(erasures_among(cohort.take_news())):  # a survivor's id may have been taken again
                return None
            rows = [row for own in scopes for row in copy_rows(own, seqs.get(own[0].scope_hash, 0))]
            seqs |= {row["scope_hash"]: row["seq"] for row in rows}
            renewed = []
            for scope_id, subject, old in survivors:
                seq = seqs[old.scope_hash] = seqs[old.scope_hash] + 1
                renewed.append(tombstone := old.at(seq))
                rows.append(_erasure_row(scope_id, subject, tombstone))
            log.append(pa.Table.from_pylist(rows, tables.SHARD), snapshot)
            return renewed

        renewed = log.committing(attempt, insists=True)
        return self._enter(log, scopes) if renewed is None else renewed


def _last_seqs(log: Shard, snapshot: Snapshot, hashes: Collection[int]) -> dict[int, int]:
    if not log.moved(snapshot).isdisjoint(hashes):
        raise Moved

    def read(kept: Snapshot) -> dict[int, int]:
        seqs: dict[int, int] = {}
        for rows in scan(kept, ["scope_hash", "seq"], has_hash(hashes)):
            for last in rows.group_by("scope_hash").aggregate([("seq", "max")]).to_pylist():
                seqs[last["scope_hash"]] = max(last["seq_max"], seqs.get(last["scope_hash"], 0))
        return seqs

    return log.reading(snapshot, read)


def _erasure_row(scope_id: str, subject: tuple[str, str], tombstone: Tombstone) -> dict[str, Any]:
    key = {"scope_id": scope_id, "seq": tombstone.seq, "family": subject[0], "artifact_id": subject[1]}
    body = orjson.dumps({"erased_at": format_time(datetime.now(UTC))})
    entry = {"entry": tables.ERASURE_ENTRY, "body": body, "state": tombstone.encode()}
    return key | entry | {"scope_hash": tombstone.scope_hash}


def copy_tombstones(store: Store, tombstones: Collection[Tombstone]) -> None:
    """Those that have no second copy yet."""
    if hashes := {tombstone.scope_hash for tombstone in tombstones}:
        copies, _, _ = store.tombstones.read(hashes=hashes if len(hashes) < SCOPES_AT_ONCE else None)
        store.tombstones.add(set(essential([*copies, *tombstones])).difference(copies))


def reconcile(store: Store, rebuild: bool = False) -> int:
    if rebuild:
        drop_unreadable_copies(store)
    return Reconciler(store).run_full_round()


def drop_unreadable_copies(store: Store) -> None:
    """It raises instead, unless the tables that they are made from can be read."""
    for name in tombstone_problems(store):
        if name == store.revocations.table.name:
            Keyring(store).listed()
        else:
            for log in store.logs():
                log.moved()
                tombstones_in(log, log.latest())
        with store.table(name).failing_clearly():
            store.place_of(name).delete_all()


def tombstone_problems(store: Store) -> dict[str, str]:
    """By table."""
    problems = {}
    for copy in (store.tombstones, store.revocations):
        try:
            copy.read()
        except ScopefuseError as error:
            problems[copy.table.name] = (
                f"unreadable: {error.__cause__ or error}; `scopefuse compact` makes another"
            )
    return problems


def salvage_revocations(store: Store) -> None:
    """Before a damaged version of the keys table is given up. Its rows are in a file that no other version names."""
    store.keys.latest()
    if store.keys.damaged_versions:
        rows = rows_of_every_file(store.keys)
        keys = (Key(row["key_id"], row["seq"], KeyRecord.decode(row["body"])) for row in rows)
        store.revocations.add(combined(filter(None, map(Key.revocation, keys))).values())
