"""The erasures and revocations that an export or another store records, for a restore to honour."""

import functools
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from cluster.maintenance.reconciler import UNREADABLE, inventory_of, missed_erasures_in
from cluster.store import Store
from cluster.store.tombstones import tombstones_in
from cluster.tables.keys import Keyring
from jobs.archive.reading import Export
from jobs.runtime.job import Job
from jobs.runtime.scratch import scratch_database
from schemas.errors import ScopefuseError
from schemas.storage.tombstones import (
    WHOLE_SCOPE,
    Inventory,
    Revocation,
    Tombstone,
    by_scope,
    essential,
    pseudonym,
)


class KnownErasures(NamedTuple):
    tombstones: list[Tombstone]
    revocations: list[Revocation]


def erasures_from(job: Job, source: str, export: Export) -> KnownErasures:
    """Of a store or an export, to be held against this export."""
    inventory: Callable[[str], Inventory | None]
    with ExitStack() as stack:
        if Path(source).is_file():
            other = Export(job, Path(source), stack.enter_context(scratch_database()))
            _require_one_copy(source, {line.table for line in other.missing})
            tombstones, revocations, inventory = other.tombstones, other.revocations, other.inventory
        else:
            job.begin(f"Reading the erasures of {source}", None)
            tombstones, revocations = _of_store(source, store := Store(source))
            inventory = functools.partial(inventory_of, store)
        return KnownErasures(_with_names(essential(tombstones), export, inventory), revocations)


def _of_store(source: str, store: Store) -> KnownErasures:
    known, unreadable = KnownErasures([], []), set()
    for copy in (store.tombstones, store.revocations):
        try:
            tombstones, revocations, cursor = copy.read()
            known.tombstones.extend(tombstones)
            known.revocations.extend(revocations)
            unreadable |= set() if cursor.positions else {copy.table.name}
        except UNREADABLE:
            unreadable.add(copy.table.name)
    for table in store.log_tables():
        try:
            known.tombstones.extend(tombstones_in(table)[0])
        except UNREADABLE:
            unreadable.add(table.name)
    try:
        known.revocations.extend(Keyring(store).revocations())
    except UNREADABLE:
        unreadable.add(store.keys.name)
    _require_one_copy(source, unreadable)
    return known


def _require_one_copy(source: str, unreadable: set[str]) -> None:
    logs = sorted(name for name in unreadable if name.startswith(("shard-", "scope-")))
    for firsts, second in ((logs, "tombstones"), (sorted(unreadable & {"keys"}), "revocations")):
        if firsts and second in unreadable:
            message = (
                f"{source} cannot tell all its erasures: it lacks both the tables {firsts[0]} and {second}"
            )
            raise ScopefuseError("restore_failed", message, status=500)


def _with_names(
    tombstones: list[Tombstone], export: Export, inventory_there: Callable[[str], Inventory | None]
) -> list[Tombstone]:
    """A tombstone that names no artifact stands for those of the export that its store no longer has."""
    unnamed = by_scope(filter(lambda tombstone: tombstone.is_unnamed, tombstones))
    named, resolved = [], set()
    for scope_id in export.incarnations:
        if not (relevant := unnamed.get(pseudonym(scope_id))):
            continue
        here, there = export.inventory(scope_id), inventory_there(scope_id)
        if not (here and there and here.incarnation == there.incarnation):
            continue
        shift = there.created[WHOLE_SCOPE] - here.created[WHOLE_SCOPE]  # by a restore
        resolved.update(relevant)
        for tombstone in relevant:
            for (family, id_), created in here.created.items():
                again = there.created.get((family, id_), tombstone.seq)
                if family == tombstone.family and created + shift < again <= tombstone.seq:
                    known = tombstone._replace(incarnation=here.incarnation, artifact=pseudonym(id_))
                    named.append(known.at(again))
    return [*(tombstone for tombstone in tombstones if tombstone not in resolved), *named]


def renumbered(store: Store, export: Export, tombstones: Collection[Tombstone]) -> set[Tombstone]:
    """In this store's sequence numbers, for the scopes that an earlier restore of the export had to shift."""
    grouped, shifted = by_scope(tombstones), set(tombstones)
    for scope_id, incarnation in export.incarnations.items():
        relevant = [t for t in grouped.get(pseudonym(scope_id), ()) if t.incarnation == incarnation]
        if relevant and (here := inventory_of(store, scope_id)) and here.incarnation == incarnation:
            shift = max(0, here.created[WHOLE_SCOPE] - export.span(scope_id)[0])
            shifted.update(tombstone._replace(seq=tombstone.seq + shift) for tombstone in relevant)
    return shifted


def adoptable(
    job: Job, store: Store, offered: Collection[Tombstone], binding: Collection[Tombstone]
) -> set[Tombstone]:
    """Only the `binding` ones may erase what this store holds, and only if it surely is what they erased."""
    refused = set()
    doubtful = (t for t in offered if t not in binding or not t.incarnation)
    for table, relevant in store.by_table(doubtful, lambda tombstone: tombstone.scope_hash).items():
        try:
            missed_erasures, _ = missed_erasures_in(table, relevant)
        except ScopefuseError as error:
            job.fail(f"{error}, so it has not learned its scopes' erasures", table=table.name)
            refused.update(relevant)
            continue
        for scope_id, (family, id_), tombstone in missed_erasures:
            refused.add(tombstone)
            advice = ", or name the export in --erasures-from" if tombstone.incarnation else ""
            names = {"family": family, "id": id_} if family else {}
            job.fail(
                f"it is erased there, and was left as it is here; erase it{advice}", scope=scope_id, **names
            )
    return set(offered) - refused
