"""Reading an export into a store: all of it is checked first, and each shard's scopes then land in one commit."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cluster.maintenance.purge import pending_erasures, purge
from cluster.maintenance.reconciler import drop_unreadable_copies, inventory_of, reconcile
from cluster.maintenance.vector_indexing import remove_tables, vector_tables_of
from cluster.store import LogEnd, LogTable, ScopeLog, Store, scope_hash
from cluster.store.entries import last_of_each, tuples
from cluster.store.moving import adopt_dedicated_tables
from cluster.store.scope_group import ScopeGroup
from cluster.store.tombstones import COPY, copy_rows, tombstones_in
from cluster.tables.analyzers import publish_definition
from cluster.tables.keys import Key, Keyring
from jobs.archive.erasures import adoptable, erasures_from, renumbered
from jobs.archive.lines import LINE, EntryLine
from jobs.archive.reading import Export
from jobs.archive.undelete import bring_back
from jobs.runtime.job import Job
from jobs.runtime.packing import batched, packed
from jobs.runtime.scopes import GROUP_SCOPES
from jobs.runtime.scratch import scratch_database
from retrieval.analysis import Definition
from schemas.errors import ScopefuseError, invalid
from schemas.storage import tables
from schemas.storage.tombstones import Revocation, Tombstone, by_scope, essential, pseudonym

BATCH_ROWS, BATCH_BYTES = 2048, 8 * 2**20
TALLIES = (
    *("scopes", "scopes_already_there", "keys"),
    *("erased_scopes", "erased_artifacts", "revoked_keys", "artifacts_brought_back", "erasures_applied"),
)


class _ScopeState(NamedTuple):
    """A scope of the export, as the store has it."""

    exists: bool
    seq: int
    written_seq: int
    """Leaving out the entries that only carry tombstones."""


def restore(
    job: Job,
    file: Path,
    only: Collection[str] = (),
    including_erased: bool = False,
    sources: Collection[str] = (),
) -> dict[str, Any]:
    """A scope that an earlier run restored is left as it is. Any other that exists refuses the whole file."""
    with scratch_database() as spool:
        export = Export(job, file, spool, frozenset(only))
        for scope_id in set(only) - export.incarnations.keys():
            raise ScopefuseError("scope_not_found", f"{file} holds no scope {scope_id!r}")
        others = [erasures_from(job, source, export) for source in sources]
        store = Store(job.settings.data, create_with_shards=job.settings.shards)
        stored = _stored_tombstones(store, only)
        binding = {tombstone for other in others for tombstone in other.tombstones}
        binding |= renumbered(store, export, binding - stored - set(export.tombstones))
        offered = set(essential([*stored, *export.tombstones, *binding])) - stored
        learned = adoptable(job, store, offered, binding)
        restorer = _Restorer(job, export, store, essential(stored | learned), including_erased)
        plans = restorer.plan()

        job.begin("Restoring", None)
        job.report_to_store()
        # First, so that a run which is stopped and repeated cannot miss them.
        store.tombstones.add(learned)
        if revocations := [*export.revocations, *(r for other in others for r in other.revocations)]:
            Keyring(store).enforce(revocations)
        for line in export.analyzers:
            publish_definition(store, line.name, Definition(**line.definition))
        for table, states in plans.items():
            restorer.restore_scopes(table, states)
        if erased := reconcile(store):
            purge(store, filter(_can_be_purged, store.log_tables()), job.settings)
        for states in plans.values():
            for scope_id in (scope_id for scope_id, state in states.items() if state.exists):
                restorer.restore_artifacts(scope_id)
        if not only:
            restorer.restore_keys()
    for missing in export.missing:
        job.fail(f"the export lacks it: {missing.reason}", table=missing.table)
    return dict(restorer.tally, erasures_applied=erased)


def _can_be_purged(table: LogTable) -> bool:
    with suppress(ScopefuseError):
        return bool(len(pending_erasures(table)))
    return False


def _stored_tombstones(store: Store, only: Collection[str]) -> set[Tombstone]:
    """It makes lost tables anew on the way."""
    drop_unreadable_copies(store)
    tombstones = set(store.tombstones.read()[0])
    if not only:
        store.recreate_if_gone(store.keys)
    for table in store.log_tables():
        if not only or any(store.log(scope_id).table is table for scope_id in only):
            store.recreate_if_gone(table)
        with suppress(ScopefuseError):  # it fails later if the export needs it
            tombstones.update(tombstones_in(table)[0])
    adopt_dedicated_tables(store)
    return tombstones


class _Restorer:
    def __init__(
        self, job: Job, export: Export, store: Store, tombstones: list[Tombstone], including_erased: bool
    ) -> None:
        self._job, self._export, self._store = job, export, store
        self._tombstones = by_scope(tombstones)
        self._known_to_export = set(export.tombstones)
        self._including_erased = including_erased
        self.tally = Counter(dict.fromkeys(TALLIES, 0))

    def plan(self) -> dict[LogTable, dict[str, _ScopeState]]:
        """Writes nothing."""
        by_table = self._store.by_table(sorted(self._export.incarnations, key=scope_hash), scope_hash)
        return {table: dict(self._states(table, scope_ids)) for table, scope_ids in by_table.items()}

    def _states(self, table: LogTable, scope_ids: list[str]) -> Iterator[tuple[str, _ScopeState]]:
        for group in (ScopeGroup(table, some) for some in batched(scope_ids, GROUP_SCOPES)):
            last = last_of_each(group.take_changes().filter(pc.field("family") != COPY), ["scope_id"])
            written = dict(tuples(last, "scope_id", "seq"))
            for scope_id, seq in group.seqs.items():
                record = group.records.get(scope_id)
                if record and record.incarnation == self._export.incarnations[scope_id]:
                    yield scope_id, _ScopeState(True, seq, seq)
                elif self._is_erased(scope_id) and not self._including_erased:
                    self.tally["erased_scopes"] += 1
                elif record:
                    advice = "erase it, or restore into a new store"
                    raise invalid([], f"the store has another scope {scope_id!r}; {advice}")
                else:
                    yield scope_id, _ScopeState(False, seq, written.get(scope_id, 0))

    def _of(self, scope_id: str) -> list[Tombstone]:
        return self._tombstones.get(pseudonym(scope_id), [])

    def _is_erased(self, scope_id: str) -> bool:
        incarnation = self._export.incarnations[scope_id]
        wipes = (tombstone for tombstone in self._of(scope_id) if not tombstone.family)
        return any(wipe.covers(incarnation, self._export.span(scope_id)[0]) for wipe in wipes)

    def _erased_artifacts(self, scope_id: str) -> Collection[tuple[str, str]]:
        named = [tombstone for tombstone in self._of(scope_id) if tombstone.artifact]
        inventory = self._export.inventory(scope_id) if named else None
        return inventory.covered_by(named).keys() if inventory else ()

    def restore_scopes(self, table: LogTable, states: dict[str, _ScopeState]) -> None:
        if absent := {id_: state for id_, state in states.items() if not state.exists}:
            # Those of a lost log are numbered ahead of the restored one, so no purge would take them.
            remove_tables(self._store, vector_tables_of(self._store, map(scope_hash, absent)))
            self._add(table, absent)
        self.tally.update(scopes=len(absent), scopes_already_there=len(states) - len(absent))

    def restore_artifacts(self, scope_id: str) -> None:
        """The erased ones of a scope that the store has."""
        erased = self._erased_artifacts(scope_id)
        if not erased or not (inventory := inventory_of(self._store, scope_id)):
            return
        if self._including_erased:
            self.tally["artifacts_brought_back"] += bring_back(self._job, self._export, scope_id, erased)
        else:
            self.tally["erased_artifacts"] += len(set(erased).difference(inventory.created))

    def _add(self, table: LogTable, absent: dict[str, _ScopeState]) -> None:
        groups = [ScopeGroup(table, some) for some in batched(absent, GROUP_SCOPES)]

        def are_still_absent(_: LogEnd | None) -> bool:
            for group in groups:
                group.take_changes()
            return all(seq == absent[id_].seq for group in groups for id_, seq in group.seqs.items())

        sized = (sized for scope_id, state in absent.items() for sized in self._rows(scope_id, state))
        packs = packed(sized, BATCH_ROWS, BATCH_BYTES)
        batches = (pa.RecordBatch.from_pylist(rows, tables.SHARD) for rows in packs)
        rows = pa.RecordBatchReader.from_batches(tables.SHARD, batches)
        if not (are_still_absent(None) and ScopeLog(table, absent).append_if(rows, are_still_absent)):
            raise ScopefuseError(
                "restore_failed", "one of the scopes changed meanwhile; run it again", status=500
            )

    def _rows(self, scope_id: str, state: _ScopeState) -> Iterator[tuple[dict[str, Any], int, int]]:
        """With their counts and sizes. They keep their numbers if they can, since tombstones go by those."""
        tombstones, erased = self._of(scope_id), self._erased_artifacts(scope_id)
        first, last = self._export.span(scope_id)
        offset = state.written_seq if state.written_seq >= first else 0
        if self._including_erased and (erased or self._is_erased(scope_id)):
            offset, erased = max(state.seq, *(tombstone.seq for tombstone in tombstones)), ()
        elif any(t.is_unnamed and t.seq > last and t not in self._known_to_export for t in tombstones):
            reason = (
                "an older release erased an artifact of it and kept no tombstone, so that one may be back"
            )
            self._job.fail(reason, scope=scope_id)
        self.tally["erased_artifacts"] += len(erased)
        for subject, raw in self._export.entries(scope_id):
            if subject not in erased and isinstance(line := LINE.validate_json(raw), EntryLine):
                yield line.row(offset), 1, len(raw)
            self._job.advance(1)
        # They also make a reader load the scope again, if it had followed the log past the numbers above.
        yield from ((row, 1, 0) for row in copy_rows(tombstones, max(state.seq, last + offset)))

    def restore_keys(self) -> None:
        keys = list(map(self._without_erased_scopes, self._export.keys))
        added = Keyring(self._store).enforce((), keys)
        revoked = {key.id for key in added if key.state == "revoked"}
        self.tally["keys"] = len(keys)
        self.tally["revoked_keys"] = sum(key.id in revoked and key.state != "revoked" for key in keys)

    def _without_erased_scopes(self, key: Key) -> Key:
        """An erasure that the export knew of had already taken its scope from the keys of that time."""

        def was_erased_since(scope_id: str) -> bool:
            if scope_id in self._export.incarnations:
                return self._is_erased(scope_id)
            return any(not t.family and t not in self._known_to_export for t in self._of(scope_id))

        kept = tuple(pseudonym(scope_id) for scope_id in key.scopes or () if not was_erased_since(scope_id))
        return key if key.scopes is None else key.within(Revocation(pseudonym(key.id), None, kept))
