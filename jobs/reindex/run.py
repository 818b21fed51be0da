"""Reindexing one group of scopes, while others write to them."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cluster.failpoints import failpoint
from cluster.store import ADDRESS, NO_ROWS, scope_hash
from cluster.store.entries import heads_among, look_up
from cluster.store.scope_group import Decision, ScopeGroup
from jobs.reindex.reindexing import Reindexing, TaskResult, make_passages
from jobs.runtime.job import Job
from jobs.runtime.worker import Worker
from schemas.storage import tables
from schemas.storage.records import FORGOTTEN, RETIRED, ScopeRecord

REVISION = ["scope_id", "family", "artifact_id", "revision"]
TASK_BYTES = 4 * 2**20
FIRST_TASK_RECORDS = 256  # until their size is known
# This many late records are made while the shard's writers wait, so that no further one can come between.
LAST_FEW = 16
CATCH_UPS = 20

Task = Callable[[Worker], TaskResult]


class ReindexRun:
    """Makes the passages that the scopes lack, and switches each scope in the commit that finds none left."""

    def __init__(self, job: Job, reindexing: Reindexing, group: ScopeGroup, tally: Counter[str]) -> None:
        self._job, self._reindexing, self._group, self._tally = job, reindexing, group, tally
        keys = group.take_changes()
        self._void_up_to = self._dropped()
        self._open = set(group.records)
        """The scopes that have neither switched nor failed."""
        self.lacking = self._lacking_among(keys)
        """The keys of the heads that no task has been given yet."""

    @property
    def has_work(self) -> bool:
        return bool(len(self.lacking) or self._switches(set()))

    def tasks(self, most: int) -> Iterator[tuple[pa.Table, Task]]:
        """For the heads that are lacking now. Those written meanwhile wait for the next call."""
        left, self.lacking = self.lacking, self.lacking.slice(0, 0)
        size = min(most, FIRST_TASK_RECORDS)
        while len(left):
            keys, left = left.slice(0, size), left.slice(size)
            task, nbytes = self._task(keys)
            size = max(1, min(most, len(keys) * TASK_BYTES // (nbytes or 1)))
            yield keys, task

    def commit(self, keys: pa.Table, made: TaskResult) -> None:
        def decide(changes: pa.Table) -> Decision:
            self._note(changes)
            return self._decision(keys, made)

        self._group.commit(decide)
        failpoint("reindex.after_task")
        self._count(keys, made)

    def try_to_finish(self, makes_last_few: bool = False) -> bool:
        """Switch each scope that is ready. Returns whether none is left."""
        last: tuple[pa.Table, TaskResult] | None = None
        switched: dict[str, ScopeRecord] = {}
        unready: set[str] = set()

        def decide(changes: pa.Table) -> Decision:
            nonlocal last, makes_last_few, unready
            self._note(changes)
            if makes_last_few and 0 < len(self.lacking) <= LAST_FEW:
                (last,) = self._job.map(self.tasks(LAST_FEW))
            makes_last_few = False  # if the writers did not wait this time, they will not next time either
            rows, records = self._decision(*last) if last else (NO_ROWS, {})
            unready = set(self.lacking["scope_id"].to_pylist())
            if last:
                unready.update(last[0]["scope_id"][index].as_py() for index in last[1].blocking)
            switched.update(ready := self._switches(unready, records))
            return rows, records | ready

        written = self._group.commit(decide)
        self._tally["scopes"] += sum(written.get(id_) is record for id_, record in switched.items())
        self._open &= unready
        if last:
            self._count(*last)
        return not self._open

    def finish(self, most: int) -> None:
        """Catch up with the writers. The workers must be idle."""
        for _ in range(CATCH_UPS):
            if self.try_to_finish(makes_last_few=True):
                return
            for keys, made in self._job.map(self.tasks(most)):
                self.commit(keys, made)
        for scope_id in self._switches(set()):
            self._job.fail("it is written to faster than the job works; run the job again", scope=scope_id)

    def _task(self, keys: pa.Table) -> tuple[Task, int]:
        bodies = self._group.bodies(keys)
        return functools.partial(make_passages, self._reindexing, bodies), bodies.nbytes

    def _dropped(self) -> dict[str, int]:
        producer = self._reindexing.producer
        return {id_: record.dropped.get(producer, 0) for id_, record in self._group.records.items()}

    def _lacking_among(self, keys: pa.Table) -> pa.Table:
        heads = heads_among(keys).filter(
            pc.field("family").isin(self._reindexing.families)
            # These come back, if ever, with a new revision.
            & ~pc.field("state").isin([FORGOTTEN, RETIRED])
            & pc.field("scope_id").isin(pa.array(self._open, pa.string()))
        )
        made = keys.filter(pc.field(self._reindexing.producer_column) == self._reindexing.producer)
        made = made.filter(pc.greater(made["seq"], look_up(made["scope_id"], self._void_up_to)))
        if len(made):
            heads = heads.join(made.select(REVISION), REVISION, join_type="left anti").cast(keys.schema)
        return heads.sort_by([("scope_id", "ascending"), (ADDRESS, "ascending")])

    def _note(self, changes: pa.Table) -> None:
        if not len(changes):
            return
        self.lacking = heads_among(pa.concat_tables([self.lacking, self._lacking_among(changes)]))
        self._open.intersection_update(self._group.records)
        for scope_id, seq in self._dropped().items():
            if scope_id in self._open and seq != self._void_up_to[scope_id]:
                self._open.remove(scope_id)
                self._job.fail("a `compact --drop-…` came between; run the job again", scope=scope_id)

    def _decision(self, keys: pa.Table, made: TaskResult) -> tuple[pa.Table, dict[str, ScopeRecord]]:
        succeeded = pc.and_(made.passages.is_valid(), self._group.surviving(keys))
        keys, passages = keys.filter(succeeded), made.passages.filter(succeeded)
        scope_ids = keys["scope_id"].unique().to_pylist()
        columns = {name: keys[name] for name in (*REVISION, "seq")} | {
            "scope_hash": look_up(keys["scope_id"], {id_: scope_hash(id_) for id_ in scope_ids}),
            "entry": pa.repeat(tables.PASSAGES_ENTRY, len(keys)),
            self._reindexing.producer_column: pa.repeat(self._reindexing.producer, len(keys)),
            tables.PASSAGES_BY_PRODUCER[self._reindexing.producer_column]: passages,
        }
        rows = [columns.get(field.name, pa.nulls(len(keys), field.type)) for field in tables.SHARD]
        before = self._group.records
        after = {id_: self._reindexing.while_preparing(before[id_], passages) for id_ in scope_ids}
        return pa.table(rows, schema=tables.SHARD), {id_: r for id_, r in after.items() if r != before[id_]}

    def _switches(
        self, unready: set[str], newer: dict[str, ScopeRecord] | None = None
    ) -> dict[str, ScopeRecord]:
        before = self._group.records | (newer or {})
        after = {id_: self._reindexing.when_ready(before[id_]) for id_ in sorted(self._open - unready)}
        return {id_: record for id_, record in after.items() if record != before[id_]}

    def _count(self, keys: pa.Table, made: TaskResult) -> None:
        for index, reason in made.failures.items():
            scope_id, family, artifact_id = (keys[name][index].as_py() for name in REVISION[:3])
            if index in made.blocking:
                self._open.discard(scope_id)
            self._job.fail(reason, scope=scope_id, family=family, id=artifact_id)
        self._tally["records"] += len(keys) - len(made.failures)
        self._job.advance(len(keys))
