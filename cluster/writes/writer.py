"""Committing writes. Each scope drafts its own, and the drafts that wait for one shard share a commit."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import pyarrow as pa

from cluster.catalog.catalog import Catalog
from cluster.catalog.catalogs import Catalogs
from cluster.concurrency.coalescer import Coalescer
from cluster.concurrency.threads import FairThreads
from cluster.models.registry import Models
from cluster.store import Moved, Shard, Snapshot, Store
from cluster.tables.analyzers import learn_analyzer, publish_analyzer
from cluster.writes.draft import Draft, ScopeState
from cluster.writes.rows import Row, RowMaker, VectorsNeeded, supply_vectors
from schemas.errors import ScopefuseError
from schemas.settings.root import Settings
from schemas.storage import tables

Result = TypeVar("Result")
Edit = Callable[[Draft], Result]
"""Runs again after a lost race, so it must change nothing but its draft."""

COMMIT_THREADS = 4
SCOPE_THREADS = 32
LARGE_BYTES = 256 * 2**10  # writing more would hold up the shard's other scopes
ROWS_PER_CONVERSION = 16  # Arrow holds the interpreter while it converts them
RECENT_SECONDS = 1.0  # a draft made on so old a snapshot is seldom overtaken


class _Write(NamedTuple):
    edit: Edit[Any]
    caller: str | None
    maker: RowMaker


class _Drafted(NamedTuple):
    """One scope's writes, as they would land on one sequence number."""

    scope_id: str
    writes: list[_Write]
    catalog: Catalog
    """Held, or an eviction would have it loaded again in the shard's turn."""
    base_seq: int
    rows: pa.Table | None
    outcomes: list[Any]


class Writer:
    def __init__(self, store: Store, catalogs: Catalogs, models: Models, settings: Settings) -> None:
        self._store = store
        self._catalogs = catalogs
        self._models = models
        self._most_records = settings.limits.scope_records
        self._default_analyzer = functools.cache(lambda: publish_analyzer(store, settings))
        self._scope_queues: WeakValueDictionary[str, Coalescer[_Write, Any]] = WeakValueDictionary()
        self._shard_queues: dict[Shard, Coalescer[_Drafted, list[Any]]] = {}
        # Their own threads, so that a search never waits behind a disk sync.
        self._scope_threads = FairThreads("draft", SCOPE_THREADS, 1)
        self._commit_threads = ThreadPoolExecutor(COMMIT_THREADS, "commit")

    async def write(
        self, scope_id: str, edit: Edit[Result], caller: str | None = None, embed: bool = True
    ) -> Result:
        """Return what the edit returns, once its changes are on disk."""
        write = _Write(edit, caller, RowMaker(embed and not self._models.surely_none))
        # Admission no longer counts a write whose caller has left, so such writes could pile up without bound.
        queue = self._scope_queues.setdefault(
            scope_id, Coalescer(functools.partial(self._write_group, scope_id), lanes=1, drops_abandoned=True)
        )
        while True:
            try:
                result: Result = await queue.submit(write)
                return result
            except Moved:
                continue
            except VectorsNeeded as need:
                # Only the edit knows which texts are new, and the scope's other writes must not wait for the model.
                await supply_vectors(self._models, [(write.maker, need)], scope_id)

    async def _write_group(self, scope_id: str, writes: list[_Write]) -> list[Any]:
        shard = self._store.shard_of(scope_id)
        drafted = await self._scope_threads.run(scope_id, self._draft_ahead, shard, scope_id, writes)
        if all(isinstance(outcome, VectorsNeeded) for outcome in drafted.outcomes):
            return drafted.outcomes
        is_large = drafted.rows is not None and drafted.rows.get_total_buffer_size() > LARGE_BYTES
        if is_large and await self._scope_threads.run(scope_id, self._commit_alone, shard, drafted):
            return drafted.outcomes
        if shard not in self._shard_queues:
            self._shard_queues[shard] = Coalescer(functools.partial(self._commit_in_thread, shard), lanes=1)
        return await self._shard_queues[shard].submit(drafted)

    def _draft_ahead(self, shard: Shard, scope_id: str, writes: list[_Write]) -> _Drafted:
        snapshot = shard.last_seen
        if snapshot is None or not shard.is_surely_latest(snapshot.version, RECENT_SECONDS):
            snapshot = shard.latest()
        return self._draft(scope_id, writes, self._catalogs.at_least(scope_id, shard, snapshot))

    def _draft(self, scope_id: str, writes: list[_Write], catalog: Catalog) -> _Drafted:
        base_seq = catalog.seq  # first, so that a catalog which advances meanwhile voids the draft
        state: ScopeState = catalog
        rows: list[Row] = []
        outcomes: list[Any] = []
        for edit, caller, maker in writes:
            try:
                draft = Draft(scope_id, state, self._default_analyzer(), caller)
                result = edit(draft)
                if not draft.is_empty:
                    if draft.record:
                        learn_analyzer(self._store, draft.record.analyzer)
                    self._require_room(draft)
                    rows += maker.rows(draft)
                    state = draft
                outcomes.append(result)
            except Exception as error:
                outcomes.append(error)
        pieces = [
            pa.Table.from_pylist(rows[start : start + ROWS_PER_CONVERSION], tables.SHARD)
            for start in range(0, len(rows), ROWS_PER_CONVERSION)
        ]
        table = pa.concat_tables(pieces) if pieces else None
        return _Drafted(scope_id, writes, catalog, base_seq, table, outcomes)

    def _commit_alone(self, shard: Shard, drafted: _Drafted) -> bool:
        """The rows go to disk before it takes the shard's turn. False if another process wrote to the scope first."""

        def is_current(snapshot: Snapshot) -> bool:
            return self._catalogs.at_least(drafted.scope_id, shard, snapshot).seq == drafted.base_seq

        return shard.add_if(drafted.rows, is_current)

    async def _commit_in_thread(self, shard: Shard, group: list[_Drafted]) -> list[list[Any] | Exception]:
        attempt = functools.partial(self._try_commit, shard, group)
        return await asyncio.get_running_loop().run_in_executor(
            self._commit_threads, shard.committing, attempt
        )

    def _try_commit(self, shard: Shard, group: list[_Drafted]) -> list[list[Any] | Exception]:
        snapshot = shard.latest()
        added: dict[str, tuple[Catalog, pa.Table]] = {}
        outcomes: list[list[Any] | Exception] = []
        for drafted in group:
            try:
                catalog = self._catalogs.at_least(drafted.scope_id, shard, snapshot)
                if catalog.seq != drafted.base_seq:  # here, where no other process can overtake it again
                    drafted = self._draft(drafted.scope_id, drafted.writes, catalog)
            except Exception as error:
                outcomes.append(error)
                continue
            if drafted.rows is not None:
                added[drafted.scope_id] = catalog, drafted.rows
            outcomes.append(drafted.outcomes)
        if not added:
            shard.make_durable(shard.latest())
            return outcomes
        committed = shard.append(pa.concat_tables([rows for _, rows in added.values()]), snapshot)
        for scope_id, (catalog, rows) in added.items():
            self._catalogs.note_commit(scope_id, catalog, rows, shard, snapshot, committed)
        return outcomes

    def _require_room(self, draft: Draft) -> None:
        if draft.head_count() > max(self._most_records, draft.base.head_count()):
            message = f"a scope may hold {self._most_records:,} artifacts; erase some, or raise limits.scope_records"
            raise ScopefuseError("scope_full", message)
