"""Cutting the long memories of format 1 into passages, so that a model reads all of each."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection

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
from jobs.runtime.job import Job
from jobs.runtime.packing import batched
from jobs.runtime.scopes import in_groups, records_by_table
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC
from schemas.storage.records import ACTIVE, Artifact, ScopeRecord
from schemas.storage.tables import SCOPE_ENTRY

MEMORIES_AT_ONCE = 64
WRITES_AT_ONCE = 8  # of different scopes, which then share commits
OF_FORMAT_1 = f"""entry = '{SCOPE_ENTRY}' AND (body NOT LIKE '%"format":_}}' OR body LIKE '%"format":1}}')"""


def cut_long_memories(
    job: Job, concerns: Callable[[ScopeRecord], bool], only: Collection[str]
) -> Counter[str]:
    """Counts those that were `cut`, and as `records` those that were embedded with it."""
    tally = Counter(cut=0, records=0)
    job.begin("Cutting long memories", None)
    for table, records in records_by_table(job, only):
        wanted = [id_ for id_ in _once_of_format_1(table) if id_ in records and concerns(records[id_])]
        for log in (ScopeLog(table, some) for some in in_groups(table, wanted)):
            uncut = log.follow(BEGINNING, functools.partial(_uncut, log))
            for scope_ids in batched(uncut, WRITES_AT_ONCE):
                job.report_to_store()
                job.driver.wait_for(_cut_scopes(job, {id_: uncut[id_] for id_ in scope_ids}, records, tally))
    return tally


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


async def _cut_scopes(
    job: Job, uncut: dict[str, list[str]], records: dict[str, ScopeRecord], tally: Counter[str]
) -> None:
    engine = job.driver.kept("cutting", functools.partial(_engine, job))

    async def write(scope_id: str, ids: list[str]) -> None:
        # With the revision, or a search would miss it meanwhile. A scope without vectors gets all in one step.
        embed = records[scope_id].model is not None
        try:
            count = await engine.writer.write(scope_id, functools.partial(_cut, ids), embed=embed)
        except ScopefuseError as error:
            if not is_bad_text(error):
                raise
            if len(ids) == 1:
                job.fail(f"{error}; it stays uncut", scope=scope_id, family=ATOMIC.name, id=ids[0])
            else:
                await write(scope_id, ids[: len(ids) // 2])
                await write(scope_id, ids[len(ids) // 2 :])
        else:
            tally.update(cut=count, records=count * embed)
            job.advance(count)

    async def write_all(scope_id: str) -> None:
        for ids in batched(uncut[scope_id], MEMORIES_AT_ONCE):
            await write(scope_id, ids)

    await gather_or_cancel(map(write_all, uncut))


def _engine(job: Job) -> Engine:
    """With the models that the job has loaded anyway."""
    settings, store = job.settings, job.store
    embedders = list(map(job.driver.embedder, settings.embedding_models()))
    vector = VectorChannels(store, settings.cache_size, embedders)
    return Engine(settings, store, LexicalChannels(store, settings.cache_size), vector)


def _cut(ids: list[str], draft: Draft) -> int:
    draft.prefetch(ATOMIC.name, ids)
    for id_ in ids:
        if (head := draft.head(ATOMIC.name, id_)) and head.state == ACTIVE and would_change(head, {}):
            facts = {"updated": head.updated}
            draft.add_revision(ATOMIC.name, id_, head.content, memory_facts=facts, created_by=head.created_by)
    return len(draft.changed)
