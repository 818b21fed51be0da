"""The scopes that a share of a load goes to: what they hold, and committing to them while others write."""

import dataclasses
import itertools
import operator
from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from cluster.catalog.floors import Floors
from cluster.store import LogTable
from cluster.store.entries import bodies, heads_among, of_kind, tuples
from cluster.store.erasures import erasures_among
from cluster.store.format_1 import with_memory_facts
from cluster.store.scope_group import Decision, ScopeGroup
from cluster.store.tombstones import tombstones_among
from jobs.ingest.drafting import DraftedRows, ScopeBatch
from jobs.ingest.shares import SpooledItem
from schemas.storage.records import ScopeRecord
from schemas.storage.tables import ARTIFACT_ENTRY

IDS = "scope_id", "artifact_id"


class Destination:
    """Some scopes of one shard. A worker keeps it while the shares of a large scope come, one after another."""

    def __init__(self, shard: LogTable, scope_ids: frozenset[str], family: str) -> None:
        self._shard, self._scope_ids, self._family = shard, scope_ids, family
        self._read_anew()

    def _read_anew(self) -> None:
        self._group = ScopeGroup(self._shard, self._scope_ids)
        self._keys = self._of_the_family(keys := self._group.take_changes())
        self._floors: defaultdict[str, Floors] = defaultdict(Floors)
        erasures = erasures_among(keys)
        for (scope_id,), tombstone in zip(tuples(erasures, "scope_id"), tombstones_among(keys), strict=True):
            self._floors[scope_id].note([tombstone])
        self._erased_in: set[str] = set()
        self._is_fresh = True

    def parts(self, rows: list[SpooledItem], now: str, loaded: Collection[int]) -> list[ScopeBatch]:
        """`loaded` numbers commits of earlier shares of the one scope. Their ids cannot come again in this load."""
        if not self._is_fresh:
            self._note(self._group.take_changes())
        if self._erased_in:
            self._read_anew()
        self._is_fresh = False
        if loaded:
            self._keys = self._keys.filter(~pc.field("seq").isin(loaded))
        heads: dict[str, dict[str, bytes]] = {scope_id: {} for scope_id in self._scope_ids}
        if len(keys := heads_among(_with_ids_of(rows, self._keys))):
            log = self._group.log
            keys = with_memory_facts(log, keys.append_column("body", log.fill(keys, ["body"])["body"]))
            for (scope_id, id_), body in zip(tuples(keys, *IDS), bodies(keys), strict=True):
                heads[scope_id][id_] = body
        return [
            self._part(scope_id, list(rows_of_scope), heads[scope_id], now)
            for scope_id, rows_of_scope in itertools.groupby(rows, operator.itemgetter(0))
        ]

    def _part(self, scope_id: str, rows: list[SpooledItem], heads: dict[str, bytes], now: str) -> ScopeBatch:
        record, floors = self._group.records.get(scope_id), {}
        if (erased := self._floors.get(scope_id)) is not None:
            incarnation = record.incarnation if record else ""
            floors = {id_: erased.floor(self._family, id_, incarnation) for _, id_, _ in rows}
        return ScopeBatch(scope_id, record, heads, b"[%b]" % b",".join(row[2] for row in rows), floors, now)

    def commit(self, rows: list[SpooledItem], drafted: DraftedRows) -> tuple[set[str], dict[str, int]]:
        """Returns the scopes that it left out, because they changed under their drafts, and its numbers."""
        outdated = set(drafted.for_the_engine)

        def decide(changes: pa.Table) -> Decision:
            outdated.update(_with_ids_of(rows, self._note(changes))["scope_id"].to_pylist())
            outdated.update(self._erased_in & drafted.records.keys())
            records = {}
            for scope_id, assumed in drafted.records.items():
                current = self._group.records.get(scope_id)
                if (record := _reconciled(current, assumed)) is None:
                    outdated.add(scope_id)
                elif record != current and scope_id not in outdated:
                    records[scope_id] = record
            kept = ~pc.field("scope_id").isin(outdated)
            return drafted.rows.filter(kept) if outdated else drafted.rows, records

        self._group.commit(decide)
        written = set(drafted.rows["scope_id"].unique().to_pylist()) - outdated
        return outdated, {scope_id: self._group.seqs[scope_id] for scope_id in written}

    def _note(self, changes: pa.Table) -> pa.Table:
        """Returns the keys of the artifacts among them."""
        self._erased_in.update(erasures_among(changes)["scope_id"].to_pylist())
        if len(keys := self._of_the_family(changes)):
            self._keys = pa.concat_tables([self._keys, keys])
        return keys

    def _of_the_family(self, keys: pa.Table) -> pa.Table:
        return of_kind(keys.filter(pc.equal(keys["family"], self._family)), ARTIFACT_ENTRY)


def _with_ids_of(rows: list[SpooledItem], keys: pa.Table) -> pa.Table:
    """The keys keep their order."""
    if not len(keys):
        return keys
    keys = keys.filter(pc.is_in(keys["artifact_id"], pa.array([row[1] for row in rows], pa.string())))
    wanted = {row[:2] for row in rows} if len(keys) else set()
    return keys.filter(pa.array([key in wanted for key in tuples(keys, *IDS)], pa.bool_()))


def _reconciled(current: ScopeRecord | None, assumed: ScopeRecord) -> ScopeRecord | None:
    """The record under which rows made for the assumed one can land, if there is one."""
    if current is None:
        return assumed
    if (current.analyzer, current.ttl) != (assumed.analyzer, assumed.ttl):
        return None
    current = dataclasses.replace(current, format=max(current.format, assumed.format))
    if assumed.width is None or (current.model, current.width) == (assumed.model, assumed.width):
        return current
    if current.width is None and current.model in (None, assumed.model):
        return dataclasses.replace(
            current, model=assumed.model, model_name=assumed.model_name, width=assumed.width
        )
    return None
