"""Bringing one cohort of scopes to a goal, while others write to them."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cluster.failpoints import failpoint
from cluster.store import ADDRESS, NO_ROWS, scope_hash
from cluster.store.scope_group import Changes, ScopeGroup, by_scope, heads_among
from jobs.reindex.reindexing import Made, Reindexing, make_passages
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

Task = Callable[[Worker], Made]


class Move:
    def __init__(self, job: Job, reindexing: Reindexing, cohort: ScopeGroup, tally: Counter[str]) -> None:
        self._job, self._reindexing, self._cohort, self._tally = job, reindexing, cohort, tally
        keys = cohort.take_news()
        self._void_up_to = self._dropped()
        self._open = set(cohort.records)
        """The scopes that have neither arrived nor failed."""
        self.lacking = self._lacking_among(keys)
        """The keys of the heads that no task has been given yet."""

    @property
    def has_work(self) -> bool:
        return bool(len(self.lacking) or self._arrivals(set()))

    def tasks(self, most: int) -> Iterator[tuple[pa.Table, Task]]:
        """For the heads that are lacking now. Those written meanwhile wait for the next call."""
        left, self.lacking = self.lacking, self.lacking.slice(0, 0)
        size = min(most, FIRST_TASK_RECORDS)
        while len(left):
            keys, left = left.slice(0, size), left.slice(size)
            task, nbytes = self._task(keys)
            size = max(1, min(most, len(keys) * TASK_BYTES // (nbytes or 1)))
            yield keys, task

    def commit(self, keys: pa.Table, made: Made) -> None:
        def decide(news: pa.Table) -> Changes:
            self._note(news)
            return self._changes(keys, made)

        self._cohort.commit(decide)
        failpoint("reindex.after_task")
        self._count(keys, made)

    def try_to_finish(self, makes_last_few: bool = False) -> bool:
        """Switch each scope that is ready. Returns whether none is left."""
        last: tuple[pa.Table, Made] | None = None
        arrivals: dict[str, ScopeRecord] = {}
        unready: set[str] = set()

        def decide(news: pa.Table) -> Changes:
            nonlocal last, arrivals, unready
            self._note(news)
            # Once only: if the writers did not wait for it, they will not wait next time either.
            if makes_last_few and last is None and 0 < len(self.lacking) <= LAST_FEW:
                (last,) = self._job.map(self.tasks(LAST_FEW))
            rows, records = self._changes(*last) if last else (NO_ROWS, {})
            unready = set(self.lacking["scope_id"].to_pylist())
            if last:
                unready.update(last[0]["scope_id"][place].as_py() for place in last[1].blocking)
            arrivals = self._arrivals(unready, records)
            return rows, records | arrivals

        self._cohort.commit(decide)
        self._tally["scopes"] += len(arrivals)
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
        for scope_id in self._arrivals(set()):
            self._job.fail("it is written to faster than the job works; run the job again", scope=scope_id)

    def _task(self, keys: pa.Table) -> tuple[Task, int]:
        bodies = self._cohort.bodies(keys)
        return functools.partial(make_passages, self._reindexing, bodies), bodies.nbytes

    def _dropped(self) -> dict[str, int]:
        return {
            id_: record.dropped.get(self._reindexing.maker, 0) for id_, record in self._cohort.records.items()
        }

    def _lacking_among(self, keys: pa.Table) -> pa.Table:
        heads = heads_among(keys).filter(
            pc.field("family").isin(self._reindexing.families)
            # These come back, if ever, with a new revision.
            & ~pc.field("state").isin([FORGOTTEN, RETIRED])
            & pc.field("scope_id").isin(pa.array(self._open, pa.string()))
        )
        made = keys.filter(pc.field(self._reindexing.maker_column) == self._reindexing.maker)
        made = made.filter(pc.greater(made["seq"], by_scope(made, self._void_up_to)))
        if len(made):
            heads = heads.join(made.select(REVISION), REVISION, join_type="left anti").cast(keys.schema)
        return heads.sort_by([("scope_id", "ascending"), (ADDRESS, "ascending")])

    def _note(self, news: pa.Table) -> None:
        if not len(news):
            return
        self.lacking = heads_among(pa.concat_tables([self.lacking, self._lacking_among(news)]))
        self._open.intersection_update(self._cohort.records)
        for scope_id, seq in self._dropped().items():
            if scope_id in self._open and seq != self._void_up_to[scope_id]:
                self._open.remove(scope_id)
                self._job.fail("a `compact --drop-…` came between; run the job again", scope=scope_id)

    def _changes(self, keys: pa.Table, made: Made) -> tuple[pa.Table, dict[str, ScopeRecord]]:
        succeeded = pc.and_(made.passages.is_valid(), self._cohort.surviving(keys))
        keys, passages = keys.filter(succeeded), made.passages.filter(succeeded)
        scope_ids = keys["scope_id"].unique().to_pylist()
        columns = {name: keys[name] for name in (*REVISION, "seq")} | {
            "scope_hash": by_scope(keys, {scope_id: scope_hash(scope_id) for scope_id in scope_ids}),
            "entry": pa.repeat(tables.PASSAGES_ENTRY, len(keys)),
            self._reindexing.maker_column: pa.repeat(self._reindexing.maker, len(keys)),
            tables.PASSAGES_BY_MAKER[self._reindexing.maker_column]: passages,
        }
        rows = [columns.get(field.name, pa.nulls(len(keys), field.type)) for field in tables.SHARD]
        before = self._cohort.records
        after = {id_: self._reindexing.while_preparing(before[id_], passages) for id_ in scope_ids}
        return pa.table(rows, schema=tables.SHARD), {id_: r for id_, r in after.items() if r != before[id_]}

    def _arrivals(
        self, unready: set[str], newer: dict[str, ScopeRecord] | None = None
    ) -> dict[str, ScopeRecord]:
        before = self._cohort.records | (newer or {})
        after = {id_: self._reindexing.when_ready(before[id_]) for id_ in sorted(self._open - unready)}
        return {id_: record for id_, record in after.items() if record != before[id_]}

    def _count(self, keys: pa.Table, made: Made) -> None:
        for place, reason in made.failures.items():
            scope_id, family, artifact_id = (keys[name][place].as_py() for name in REVISION[:3])
            if place in made.blocking:
                self._open.discard(scope_id)
            self._job.fail(reason, scope=scope_id, family=family, id=artifact_id)
        self._tally["records"] += len(keys) - len(made.failures)
        self._job.advance(len(keys))
