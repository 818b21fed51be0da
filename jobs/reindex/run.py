"""Reindexing one group of scopes, while others write to them."""

import dataclasses
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from cluster.failpoints import failpoint
from cluster.store import ADDRESS, NO_ROWS, scope_hash
from cluster.store.entries import heads_among, look_up, tuples
from cluster.store.scope_group import Decision, ScopeGroup
from jobs.reindex.reindexing import Made, Reindexing, make_passages
from jobs.runtime.job import Failure
from jobs.runtime.worker import Worker
from schemas.storage import tables
from schemas.storage.records import FORGOTTEN, RETIRED, ScopeRecord

REVISION = ["scope_id", "family", "artifact_id", "revision"]
COMMIT_BYTES = 4 * 2**20  # of bodies
FIRST_READ_RECORDS = 256  # until their size is known
# This many late records are made while the shard's writers wait, so that no further one can come between.
LAST_FEW = 16

Revision = tuple[str, str, str, int]
Bound = tuple[int, str]
"""A head's sequence number and id."""
Span = tuple[Bound, Bound]
"""From the first, up to but not including the second. It stays valid when rows move."""


@dataclasses.dataclass
class Report:
    """What a task has done."""

    attempted: int = 0
    records: int = 0
    scopes: int = 0
    failures: list[Failure] = dataclasses.field(default_factory=list)
    failed: set[Revision] = dataclasses.field(default_factory=set)
    closed: set[str] = dataclasses.field(default_factory=set)
    """The scopes that have switched, failed or gone."""
    spans: list[Span] = dataclasses.field(default_factory=list)
    """The work that it leaves to further tasks."""


class ReindexRun:
    """Makes the passages that the scopes lack, and switches each scope in the commit that finds none left."""

    def __init__(self, reindexing: Reindexing, group: ScopeGroup, failed: Collection[Revision] = ()) -> None:
        self._reindexing, self._group = reindexing, group
        self._report = Report()
        keys = group.take_changes()
        self._void_up_to = self._dropped()
        self._open = set(group.records)
        """The scopes that have neither switched nor failed."""
        self.lacking = self._lacking_among(keys)
        """The keys of the heads that have yet to be tried."""
        if failed:
            is_new = [key not in failed for key in tuples(self.lacking, *REVISION)]
            self.lacking = self.lacking.filter(pa.array(is_new, pa.bool_()))

    def scopes_with_work(self) -> dict[str, int]:
        """Each with the number of heads that it lacks passages for."""
        counts = self.lacking.group_by("scope_id", use_threads=False).aggregate([([], "count_all")])
        return dict.fromkeys(self._switches(set()), 0) | dict(tuples(counts, "scope_id", "count_all"))

    def advance(self, most: int, worker: Worker) -> Report:
        """Does the work if there are at most that many records, or else divides it among further tasks."""
        if len(self.lacking) <= most:
            keys, self.lacking = self.lacking, self.lacking.slice(0, 0)
            self._make_and_commit(keys, worker)
            self._try_to_finish(worker)
        self._report.spans = _spans(self.lacking, most) if len(self.lacking) > most else []
        return self._take_report()

    def make_span(self, span: Span, worker: Worker) -> Report:
        (first_seq, first_id), (end_seq, end_id) = span
        seq, id_ = pc.field("seq"), pc.field("artifact_id")
        has_begun = (seq > first_seq) | ((seq == first_seq) & (id_ >= first_id))
        has_ended = (seq > end_seq) | ((seq == end_seq) & (id_ >= end_id))
        self._make_and_commit(self.lacking.filter(has_begun & ~has_ended), worker)
        return self._take_report()

    def _take_report(self) -> Report:
        report, self._report = self._report, Report()
        report.closed = set(self._group.scope_ids - self._open)
        return report

    def _make_and_commit(self, left: pa.Table, worker: Worker) -> None:
        while len(left):
            bodies = self._first_bodies(left)
            keys, left = left.slice(0, len(bodies)), left.slice(len(bodies))
            self._commit(keys, make_passages(self._reindexing, bodies, worker), worker)

    def _first_bodies(self, keys: pa.Table) -> pa.Array:
        """As many as are worth a commit."""
        first = self._group.bodies(keys.slice(0, FIRST_READ_RECORDS))
        more = keys.slice(len(first), max(0, len(first) * COMMIT_BYTES // (first.nbytes or 1) - len(first)))
        return pa.concat_arrays([first, self._group.bodies(more)]) if len(more) else first

    def _commit(self, keys: pa.Table, made: Made, worker: Worker) -> None:
        def decide(changes: pa.Table) -> Decision:
            self._note(changes)
            return self._decision(keys, made)

        worker.urgently(lambda: self._group.commit(decide))
        failpoint("reindex.after_task")
        self._count(keys, made)

    def _try_to_finish(self, worker: Worker) -> None:
        """Switch each scope that is ready."""
        last: tuple[pa.Table, Made] | None = None
        switched: dict[str, ScopeRecord] = {}
        unready: set[str] = set()
        makes_last_few = True

        def decide(changes: pa.Table) -> Decision:
            nonlocal last, makes_last_few, unready
            self._note(changes)
            if makes_last_few and 0 < len(self.lacking) <= LAST_FEW:
                keys, self.lacking = self.lacking, self.lacking.slice(0, 0)
                last = keys, make_passages(self._reindexing, self._group.bodies(keys), worker)
            makes_last_few = False  # if the writers did not wait this time, they will not next time either
            rows, records = self._decision(*last) if last else (NO_ROWS, {})
            unready = set(self.lacking["scope_id"].to_pylist())
            if last:
                unready.update(last[0]["scope_id"][index].as_py() for index in last[1].blocking)
            switched.update(ready := self._switches(unready, records))
            return rows, records | ready

        written = worker.urgently(lambda: self._group.commit(decide))
        self._report.scopes += sum(written.get(id_) is record for id_, record in switched.items())
        self._open &= unready
        if last:
            self._count(*last)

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
        if len(late := self._lacking_among(changes)):
            self.lacking = heads_among(pa.concat_tables([self.lacking, late]))
        self._open.intersection_update(self._group.records)
        for scope_id, seq in self._dropped().items():
            if scope_id in self._open and seq != self._void_up_to[scope_id]:
                self._open.remove(scope_id)
                reason = "a `compact --drop-…` came between; run the job again"
                self._report.failures.append(Failure(reason, {"scope": scope_id}))

    def _decision(self, keys: pa.Table, made: Made) -> tuple[pa.Table, dict[str, ScopeRecord]]:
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

    def _count(self, keys: pa.Table, made: Made) -> None:
        for index, reason in made.failures.items():
            scope_id, family, id_, revision = (keys[name][index].as_py() for name in REVISION)
            if index in made.blocking:
                self._open.discard(scope_id)
            self._report.failed.add((scope_id, family, id_, revision))
            self._report.failures.append(Failure(reason, {"scope": scope_id, "family": family, "id": id_}))
        self._report.records += len(keys) - len(made.failures)
        self._report.attempted += len(keys)


def _spans(keys: pa.Table, most: int) -> list[Span]:
    """In the order written, so that a span's rows lie together."""
    ordered = keys.select(["seq", "artifact_id"]).sort_by(
        [("seq", "ascending"), ("artifact_id", "ascending")]
    )
    starts = list(tuples(ordered.take(list(range(0, len(ordered), most)))))
    return list(zip(starts, [*starts[1:], (ordered["seq"][-1].as_py() + 1, "")], strict=True))
