"""Cutting the long memories of format 1 into passages, so that a model reads all of each."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from cluster.channels.lexical import LexicalChannels
from cluster.channels.vector import VectorChannels
from cluster.concurrency.gathering import gather_or_cancel
from cluster.engine import Engine
from cluster.models.failures import is_bad_text
from cluster.store import ADDRESS, BEGINNING, Cursor, LogTable, ScopeLog
from cluster.store.entries import bodies, heads_among, tuples
from cluster.writes.draft import Draft
from cluster.writes.memory_facts import would_change
from jobs.reindex.reindexing import Reindexing
from jobs.runtime.job import Failure, Job
from jobs.runtime.packing import batched, packed
from jobs.runtime.scopes import in_groups, survey_tables
from jobs.runtime.worker import Worker
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC
from schemas.storage.records import ACTIVE, Artifact, ScopeRecord
from schemas.storage.tables import SCOPE_ENTRY

MEMORIES_AT_ONCE = 64
WRITES_AT_ONCE = 8  # which then share commits
TASK_MEMORIES = 256
FEW_MEMORIES = 200  # up to here the work takes less time than starting Ray
OF_FORMAT_1 = f"""entry = '{SCOPE_ENTRY}' AND (body NOT LIKE '%"format":_}}' OR body LIKE '%"format":1}}')"""


class _Write(NamedTuple):
    scope_id: str
    ids: list[str]
    embed: bool


def cut_long_memories(job: Job, reindexings: Sequence[Reindexing], only: Collection[str]) -> Counter[str]:
    """In the scopes that any of them concerns. Counts those `cut`, and as `records` those embedded with it."""
    tally = Counter(cut=0, records=0)
    job.begin("Cutting long memories", None)
    survey = functools.partial(_survey, reindexings)
    writes = [write for _, found in survey_tables(job, only, lambda _: survey) for write in found]
    if total := sum(len(write.ids) for write in writes):
        job.begin("Cutting long memories", total)
        job.report_to_store()
        first = reindexings[0]
        job.scale_out(total > FEW_MEMORIES, first.prepare, first.wants_gpus)
    shares = packed(((write, 1, len(write.ids)) for write in writes), WRITES_AT_ONCE, TASK_MEMORIES)
    tasks = ((share, functools.partial(_cut_share, share)) for share in shares)
    for share, (counts, failures) in job.map(tasks, job.tasks_left(TASK_MEMORIES)):
        tally.update(counts)
        job.fail_each(failures)
        job.advance(sum(len(write.ids) for write in share))
    return tally


def _survey(
    reindexings: Sequence[Reindexing], table: LogTable, records: dict[str, ScopeRecord]
) -> list[_Write]:
    old = (id_ for id_ in _once_of_format_1(table) if id_ in records)
    wanted = [id_ for id_ in old if any(each.concerns(records[id_]) for each in reindexings)]
    return [
        # With the revision, or a search would miss it meanwhile. A scope without vectors gets all in one step.
        _Write(scope_id, some, embed=records[scope_id].model is not None)
        for log in (ScopeLog(table, group) for group in in_groups(table, wanted))
        for scope_id, ids in log.follow(BEGINNING, functools.partial(_uncut, log)).items()
        for some in batched(ids, MEMORIES_AT_ONCE)
    ]


def _once_of_format_1(table: LogTable) -> list[str]:
    """No other scope can hold an uncut memory, so no other is read."""
    return list(table.entries(["scope_id"], OF_FORMAT_1)[0]["scope_id"].unique().to_pylist())


def _uncut(log: ScopeLog, cursor: Cursor) -> dict[str, list[str]]:
    """Ids by scope. A forgotten memory is cut when it comes back."""
    keys = log.changes(cursor, ["state"], only=pc.field("family") == ATOMIC.name).rows
    heads = heads_among(keys).filter(pc.field("state") == ACTIVE)
    uncut = defaultdict(list)
    for piece in log.pieces(heads.sort_by(ADDRESS), ["body"]):
        for (scope_id, id_), body in zip(
            tuples(piece, "scope_id", "artifact_id"), bodies(piece), strict=True
        ):
            if would_change(Artifact.decode(body), {}):
                uncut[scope_id].append(id_)
    return uncut


def _cut_share(writes: list[_Write], worker: Worker) -> tuple[Counter[str], list[Failure]]:
    engine = worker.kept("cutting", functools.partial(_engine, worker))
    tally, failures = Counter[str](), []

    async def write(scope_id: str, ids: list[str], embed: bool) -> None:
        try:
            count = await engine.writer.write(scope_id, functools.partial(_cut, ids), embed=embed)
        except ScopefuseError as error:
            if not is_bad_text(error):
                raise
            if len(ids) == 1:
                names = {"scope": scope_id, "family": ATOMIC.name, "id": ids[0]}
                failures.append(Failure(f"{error}; it stays uncut", names))
            else:
                await write(scope_id, ids[: len(ids) // 2], embed)
                await write(scope_id, ids[len(ids) // 2 :], embed)
        else:
            tally.update(cut=count, records=count * embed)

    async def write_all() -> None:
        await gather_or_cancel(write(*each) for each in writes)

    worker.wait_for(write_all())
    return tally, failures


def _engine(worker: Worker) -> Engine:
    """With the models that the job loads anyway."""
    settings, store = worker.settings, worker.store
    embedders = list(map(worker.embedder, settings.embedding_models()))
    vector = VectorChannels(store, settings.cache_size, embedders)
    return Engine(settings, store, LexicalChannels(store, settings.cache_size), vector)


def _cut(ids: list[str], draft: Draft) -> int:
    draft.prefetch(ATOMIC.name, ids)
    for id_ in ids:
        if (head := draft.head(ATOMIC.name, id_)) and head.state == ACTIVE and would_change(head, {}):
            facts = {"updated": head.updated}
            draft.add_revision(ATOMIC.name, id_, head.content, memory_facts=facts, created_by=head.created_by)
    return len(draft.changed)
