"""The second pass, straight to the store. Workers draft rows, and this process commits them in the order read."""

import asyncio
import dataclasses
import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from cluster.catalog.floors import Floors
from cluster.engine import Engine
from cluster.maintenance.vector_indexing import index_vectors
from cluster.store import LogTable, scope_hash
from cluster.store.entries import bodies, heads_among, tuples
from cluster.store.erasures import erasures_among
from cluster.store.format_1 import with_memory_facts
from cluster.store.moving import dedicate_table
from cluster.store.scope_group import Decision, ScopeGroup
from cluster.store.tombstones import tombstones_among
from cluster.tables.analyzers import publish_analyzer
from cluster.writes.batch import put_batch
from cluster.writes.draft import Draft
from jobs.ingest.drafting import DraftedRows, ScopeBatch
from jobs.ingest.rejected_texts import RejectedText, draft_around_rejections
from jobs.ingest.spool import Spool
from jobs.runtime.job import Job
from jobs.runtime.packing import packed
from jobs.runtime.worker import Worker
from schemas.errors import ScopefuseError
from schemas.families import SKILL
from schemas.storage.records import ScopeRecord

IDS = "scope_id", "artifact_id"
TASK_CHARACTERS = 4 * 2**20
# The fewest and the most rows that are worth a commit.
TEXT_TASK_SIZES = 2048, 4096
EMBEDDING_TASK_SIZES = 128, 2048

SpooledItem = tuple[str, str, str]
"""Its scope, its id and the item."""


class _Destination:
    """Some scopes of one table, and the ids that others have written there since they were read."""

    def __init__(self, table: LogTable, scope_ids: frozenset[str], family: str) -> None:
        self.group = ScopeGroup(table, scope_ids)
        self._family = family
        self._heads = self._of_the_family(keys := self.group.take_changes())
        self._floors: defaultdict[str, Floors] = defaultdict(Floors)
        erasures = erasures_among(keys)
        for (scope_id,), tombstone in zip(tuples(erasures, "scope_id"), tombstones_among(keys), strict=True):
            self._floors[scope_id].note([tombstone])
        self._touched: set[tuple[str, str]] = set()
        self._erased_in: set[str] = set()

    def parts(self, rows: list[SpooledItem]) -> list[ScopeBatch]:
        heads: dict[str, dict[str, bytes]] = {scope_id: {} for scope_id in self.group.scope_ids}
        if len(self._heads):
            wanted = pa.table({"scope_id": [row[0] for row in rows], "artifact_id": [row[1] for row in rows]})
            keys = self._heads.join(wanted, wanted.column_names, join_type="left semi")
            keys = with_memory_facts(
                self.group.log, keys.append_column("body", self.group.log.fill(keys, ["body"])["body"])
            )
            for (scope_id, id_), body in zip(tuples(keys, *IDS), bodies(keys), strict=True):
                heads[scope_id][id_] = body
        return [
            self._part(scope_id, list(rows_of_scope), heads[scope_id])
            for scope_id, rows_of_scope in itertools.groupby(rows, operator.itemgetter(0))
        ]

    def _part(self, scope_id: str, rows: list[SpooledItem], heads: dict[str, bytes]) -> ScopeBatch:
        record, floors = self.group.records.get(scope_id), {}
        if (erased := self._floors.get(scope_id)) is not None:
            incarnation = record.incarnation if record else ""
            floors = {id_: erased.floor(self._family, id_, incarnation) for _, id_, _ in rows}
        return ScopeBatch(scope_id, record, heads, f"[{','.join(row[2] for row in rows)}]", floors)

    def commit(self, rows: list[SpooledItem], drafted: DraftedRows) -> set[str]:
        """Returns the scopes that it left out, because they changed under their drafts."""
        outdated = set(drafted.for_the_engine)

        def decide(changes: pa.Table) -> Decision:
            self._touched.update(tuples(self._of_the_family(changes), *IDS))
            self._erased_in.update(erasures_among(changes)["scope_id"].to_pylist())
            outdated.update(self._erased_in & drafted.records.keys())
            if self._touched:
                outdated.update(row[0] for row in rows if row[:2] in self._touched)
            records = {}
            for scope_id, assumed in drafted.records.items():
                current = self.group.records.get(scope_id)
                if (record := _reconciled(current, assumed)) is None:
                    outdated.add(scope_id)
                elif record != current and scope_id not in outdated:
                    records[scope_id] = record
            kept = ~pc.field("scope_id").isin(outdated)
            return drafted.rows.filter(kept) if outdated else drafted.rows, records

        self.group.commit(decide)
        return outdated

    def _of_the_family(self, keys: pa.Table) -> pa.Table:
        return heads_among(keys.filter(pc.equal(keys["family"], self._family)))


class _PendingTask(NamedTuple):
    destination: _Destination
    rows: list[SpooledItem]
    parts: list[ScopeBatch]


def write_rows(job: Job, spool: Spool, family: str, embed: bool, total: int) -> None:
    store, huge_rows = job.store, job.settings.huge_scope_rows
    analyzer = publish_analyzer(store, job.settings)
    task_size = job.task_size(total, *(EMBEDDING_TASK_SIZES if embed else TEXT_TASK_SIZES))
    dedicated = [dedicate_table(store, hash_) for hash_ in spool.hashes_of_scopes_with(huge_rows)]
    destination = None

    def tasks(
        rows: Iterable[SpooledItem],
    ) -> Iterator[tuple[_PendingTask, Callable[[Worker], tuple[DraftedRows, list[RejectedText]]]]]:
        nonlocal destination
        for table, of_table in itertools.groupby(rows, lambda row: store.table_of_hash(scope_hash(row[0]))):
            for share in packed(((row, 1, len(row[2])) for row in of_table), task_size, TASK_CHARACTERS):
                scope_ids = frozenset(row[0] for row in share)
                if destination is None or destination.group.scope_ids != scope_ids:
                    destination = _Destination(table, scope_ids, family)
                parts = destination.parts(share)
                if family == SKILL.name:
                    parts = [_without_retired(job, part, analyzer) for part in parts]
                task = functools.partial(draft_around_rejections, parts, analyzer, embed)
                yield _PendingTask(destination, share, parts), task

    for sent, (drafted, rejected) in job.map(tasks(spool.items(store.shard_count))):
        if outdated := sent.destination.commit(sent.rows, drafted):
            again = [part for part in sent.parts if part.scope_id in outdated]
            job.driver.wait_for(_write_through_engine(job, again, embed))
        for refusal in rejected:
            refusal.report(job)
        job.advance(len(sent.rows))
    for table in dedicated if embed else ():
        job.begin("Indexing the vectors of a huge scope", None)
        index_vectors(store, table, huge_rows)


def _without_retired(job: Job, part: ScopeBatch, analyzer: str) -> ScopeBatch:
    """A row that would revise a retired skill is named and left out, so that it does not block the others."""
    items = []
    for item in part.items():
        try:
            if item["artifact_id"] in part.heads:
                put_batch([item], Draft(part.scope_id, part, analyzer, None))
            items.append(item)
        except ScopefuseError as error:
            reason = (error.details or {}).get("reason", str(error))
            job.fail(reason, scope=part.scope_id, id=item["artifact_id"])
    return part._replace(encoded_items=orjson.dumps(items).decode())


async def _write_through_engine(job: Job, parts: list[ScopeBatch], embed: bool) -> None:
    """As a server would: slower, but no other writer can come between."""
    engine = job.driver.kept("engine", lambda: Engine.in_process(job.settings, job.store, embed))
    edits = ((part.scope_id, functools.partial(put_batch, part.items())) for part in parts)
    await asyncio.gather(*(engine.writer.write(scope_id, edit, embed=embed) for scope_id, edit in edits))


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
