"""Committing writes. Those that wait for one shard share a commit, and each lands whole or not at all."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from cluster.analyzers import learn_analyzer, publish_analyzer
from cluster.catalog import Catalog
from cluster.catalogs import Catalogs
from cluster.coalescer import Coalescer
from cluster.models import Models
from cluster.store import Moved, Shard, Store
from cluster.writes.draft import Draft, ScopeState
from cluster.writes.rows import Row, RowMaker, VectorsNeeded, supply_vectors
from schemas import tables
from schemas.errors import ScopefuseError
from schemas.settings import Settings

Result = TypeVar("Result")
Edit = Callable[[Draft], Result]
"""Runs again after a lost race, so it must change nothing but its draft."""

COMMIT_THREADS = 4


class _Write(NamedTuple):
    scope_id: str
    edit: Edit[Any]
    caller: str | None
    maker: RowMaker


class Writer:
    def __init__(self, store: Store, catalogs: Catalogs, models: Models, settings: Settings) -> None:
        self._store = store
        self._catalogs = catalogs
        self._models = models
        self._most_records = settings.limits.scope_records
        self._default_analyzer = functools.cache(lambda: publish_analyzer(store, settings))
        self._queues: dict[Shard, Coalescer[_Write, Any]] = {}
        # Their own threads, so that loading a scope for a search never waits behind a disk sync.
        self._threads = ThreadPoolExecutor(COMMIT_THREADS, "commit")

    async def write(
        self, scope_id: str, edit: Edit[Result], caller: str | None = None, embed: bool = True
    ) -> Result:
        """Return what the edit returns, once its changes are on disk."""
        write = _Write(scope_id, edit, caller, RowMaker(embed and not self._models.surely_none))
        while True:
            shard = self._store.shard_of(scope_id)
            if shard not in self._queues:
                self._queues[shard] = Coalescer(functools.partial(self._commit_in_thread, shard), lanes=1)
            try:
                result: Result = await self._queues[shard].submit(write)
                return result
            except Moved:
                continue
            except VectorsNeeded as need:
                # Only the edit knows which texts are new, and the shard must not wait for the model.
                await supply_vectors(self._models, [(write.maker, need)])

    async def _commit_in_thread(self, shard: Shard, writes: list[_Write]) -> list[Any]:
        attempt = functools.partial(self._try_commit, shard, writes)
        return await asyncio.get_running_loop().run_in_executor(self._threads, shard.committing, attempt)

    def _try_commit(self, shard: Shard, writes: list[_Write]) -> list[Any]:
        snapshot = shard.latest()
        catalogs: dict[str, Catalog] = {}
        states: dict[str, ScopeState] = {}
        rows: dict[str, list[Row]] = {}
        outcomes: list[Any] = []
        for scope_id, edit, caller, maker in writes:
            try:
                if scope_id not in catalogs:
                    states[scope_id] = catalogs[scope_id] = self._catalogs.at_least(scope_id, shard, snapshot)
                draft = Draft(scope_id, states[scope_id], self._default_analyzer(), caller)
                result = edit(draft)
                if not draft.is_empty:
                    if draft.record:
                        learn_analyzer(self._store, draft.record.analyzer)
                    self._require_room(draft)
                    made = maker.rows(draft)
                    rows.setdefault(scope_id, []).extend(made)
                    states[scope_id] = draft
                outcomes.append(result)
            except Exception as error:
                outcomes.append(error)
        if not rows:
            shard.make_durable(shard.latest())
            return outcomes
        added = {scope_id: pa.Table.from_pylist(own, tables.SHARD) for scope_id, own in rows.items()}
        committed = shard.append(pa.concat_tables(added.values()), snapshot)
        for scope_id, own in added.items():
            self._catalogs.note_commit(scope_id, catalogs[scope_id], own, shard, snapshot, committed)
        return outcomes

    def _require_room(self, draft: Draft) -> None:
        if draft.head_count() > max(self._most_records, draft.base.head_count()):
            message = f"a scope may hold {self._most_records:,} artifacts; erase some, or raise limits.scope_records"
            raise ScopefuseError("scope_full", message)
