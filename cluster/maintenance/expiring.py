"""Erasing the memories that have expired, whether or not anyone asks for their scope."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import pyarrow as pa

from cluster.failpoints import failpoint
from cluster.maintenance.watch import Watch
from cluster.store import START, LogTable, Position, Store, scope_hash
from cluster.store.entries import of_kind, tuples
from cluster.store.erasures import SUBJECT
from cluster.store.expiry import earliest_expiries, expiring_heads
from cluster.store.scope_group import Decision, ScopeGroup
from cluster.store.tombstones import erasure_row
from schemas.fields import clock, current_time
from schemas.storage import tables
from schemas.storage.tombstones import Tombstone, pseudonym

SECONDS_BETWEEN_SWEEPS = 60  # of one table, since each reads the keys of whole scopes
SCOPES_AT_ONCE = 256
ERASURES_AT_ONCE = 10_000  # other writers wait for the commit


@dataclass
class _TableState:
    seen: Position = START
    earliest: dict[str, int] = field(default_factory=dict)
    """By scope. Nothing in it expires sooner."""
    swept_at: float = -math.inf


class Expirer:
    """For one thread. Any number of them can work on one store."""

    def __init__(self, store: Store, watch: Watch | None = None) -> None:
        self._watch = watch or Watch(0)
        self._store = store
        self._tables: defaultdict[LogTable, _TableState] = defaultdict(_TableState)

    def sweep(self, table: LogTable) -> int:
        """Returns how many it erased. A purge then removes their bytes, as it does for any erasure."""
        state = self._tables[table]
        if table.damaged_versions or time.monotonic() < state.swept_at + SECONDS_BETWEEN_SWEEPS:
            return 0
        if not self._watch.is_at(table, state.seen.version):
            newer, state.seen = earliest_expiries(table, state.seen)
            state.earliest |= {
                id_: min(expiry, state.earliest.get(id_, expiry)) for id_, expiry in newer.items()
            }
        now, erased = clock(), 0
        due = iter([scope_id for scope_id, expiry in state.earliest.items() if expiry <= now])
        while scope_ids := list(itertools.islice(due, SCOPES_AT_ONCE)):
            erased += self._erase_expired(table, scope_ids, state.earliest)
            state.swept_at = time.monotonic()
        return erased

    def _erase_expired(self, table: LogTable, scope_ids: Collection[str], earliest: dict[str, int]) -> int:
        group = ScopeGroup(table, scope_ids)
        heads, expiries = expiring_heads(group.log, group.take_changes())
        has_expired, rewritten, erased = expiries <= clock(), set[tuple[str, ...]](), 0
        expired = heads.filter(has_expired)
        failpoint("expiry.before_commit")
        for start in range(0, len(expired), ERASURES_AT_ONCE):
            tombstones = _erase(group, expired.slice(start, ERASURES_AT_ONCE), rewritten)
            self._store.tombstones.add(tombstones)
            erased += len(tombstones)
        for scope_id in scope_ids:
            del earliest[scope_id]
        later = zip(
            heads["scope_id"].filter(~has_expired).to_pylist(), expiries[~has_expired].tolist(), strict=True
        )
        earliest.update(sorted(later, reverse=True))
        return erased


def _erase(group: ScopeGroup, heads: pa.Table, rewritten: set[tuple[str, ...]]) -> list[Tombstone]:
    """Unless they have been written again, perhaps with a later expiry. The next sweep finds those rows."""
    tombstones: list[Tombstone] = []

    def decide(changes: pa.Table) -> Decision:
        rewritten.update(tuples(of_kind(changes, tables.ARTIFACT_ENTRY), *SUBJECT))
        tombstones.clear()
        left, rows, now = heads.filter(group.surviving(heads)), [], current_time()
        for scope_id, family, id_, revision in tuples(left, *SUBJECT, "revision"):
            if (scope_id, family, id_) not in rewritten and (record := group.records.get(scope_id)):
                scope = (
                    pseudonym(scope_id),
                    scope_hash(scope_id),
                    group.seqs[scope_id] + 1,
                    record.incarnation,
                )
                tombstones.append(tombstone := Tombstone(*scope, family, pseudonym(id_), revision))
                rows.append(erasure_row(scope_id, (family, id_), tombstone, now))
        return pa.Table.from_pylist(rows, tables.SHARD), {}

    group.commit(decide)
    return tombstones
