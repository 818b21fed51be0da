"""Committing writes. Each scope drafts its own, and the drafts that wait for one table share a commit."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import pyarrow as pa

from cluster.catalog.catalog import Catalog
from cluster.catalog.catalogs import Catalogs
from cluster.concurrency.coalescer import Coalescer
from cluster.concurrency.threads import FairThreads
from cluster.failpoints import failpoint
from cluster.models.registry import Models
from cluster.store import LogEnd, LogTable, ScopeLog, Store
from cluster.tables.analyzers import learn_analyzer, publish_analyzer
from cluster.writes.draft import Draft, ScopeState
from cluster.writes.rows import LogRow, RowBuilder, TextsChanged, TextsToEmbed, embed_texts
from schemas.errors import ScopefuseError
from schemas.settings.root import Settings
from schemas.storage import tables

Result = TypeVar("Result")
Edit = Callable[[Draft], Result]
"""Runs again if another write comes first, so it must change nothing but its draft."""

COMMIT_THREADS = 4
SCOPE_THREADS = 32
LARGE_BYTES = 256 * 2**10  # writing more would hold up the table's other scopes
ATTEMPTS_ALONE = 3  # at a large write that other processes overtake
ROWS_PER_CONVERSION = 16  # Arrow holds the interpreter while it converts them
RECENT_SECONDS = 1.0  # a draft made on so old a snapshot is seldom overtaken


@dataclass
class _Write:
    edit: Edit[Any]
    caller: str | None
    builder: RowBuilder
    draft: Draft | None = None
    """From the edit's last run, like the result."""
    result: Any = None


class _DraftedWrites(NamedTuple):
    """One scope's waiting writes, as they would land on the sequence number `base_seq`."""

    writes: list[_Write]
    catalog: Catalog
    """Held, or an eviction would have it loaded again while other scopes wait."""
    base_seq: int
    rows: pa.Table | None
    outcomes: list[Any]
    """Each write's result or exception."""


class Writer:
    def __init__(self, store: Store, catalogs: Catalogs, models: Models, settings: Settings) -> None:
        self._store = store
        self._catalogs = catalogs
        self._models = models
        self._max_artifacts = settings.limits.scope_records
        self._default_analyzer = functools.cache(lambda: publish_analyzer(store, settings))
        self._scope_queues: WeakValueDictionary[str, Coalescer[_Write, Any]] = WeakValueDictionary()
        self._table_queues: dict[LogTable, Coalescer[_DraftedWrites, list[Any]]] = {}
        # Their own threads, so that a search never waits behind a disk sync.
        self._scope_threads = FairThreads("draft", SCOPE_THREADS, 1)
        self._commit_threads = ThreadPoolExecutor(COMMIT_THREADS, "commit")
        self._commit_slots = asyncio.Semaphore(COMMIT_THREADS)

    async def write(
        self, scope_id: str, edit: Edit[Result], caller: str | None = None, embed: bool = True
    ) -> Result:
        """Return what the edit returns, once its changes are on disk."""
        write = _Write(edit, caller, RowBuilder(embed, not self._models.surely_none))
        # Admission no longer counts a write whose caller has left, so such writes could pile up without bound.
        queue = self._scope_queues.setdefault(
            scope_id,
            Coalescer(functools.partial(self._draft_and_submit, scope_id), lanes=1, drops_abandoned=True),
        )
        while True:
            # Before the queue, so that no other write waits for the model.
            if write.builder.embeds and (
                texts := await self._scope_threads.run(scope_id, self._texts_to_embed, scope_id, write)
            ):
                await embed_texts(self._models, [texts], scope_id)
            with suppress(TextsChanged):
                result: Result = await queue.submit(write)
                return result

    def _texts_to_embed(self, scope_id: str, write: _Write) -> TextsToEmbed | None:
        catalog = self._catalogs.recent(scope_id, RECENT_SECONDS)
        try:
            return write.builder.texts_to_embed(self._run_edit(scope_id, write, catalog))
        except Exception:  # only the commit sees the newest state, so only it may refuse the write
            return None

    def _run_edit(self, scope_id: str, write: _Write, state: ScopeState) -> Draft:
        """Unless it has already run on this very state."""
        if (draft := write.draft) is None or draft.base is not state or draft.base_seq != state.seq:
            failpoint("write.before_draft", scope_id)
            draft = Draft(scope_id, state, self._default_analyzer(), write.caller)
            result = write.edit(draft)
            if draft.head_count() > max(self._max_artifacts, state.head_count()):
                limit = f"a scope may hold {self._max_artifacts:,} artifacts"
                raise ScopefuseError("scope_full", f"{limit}; erase some, or raise limits.scope_records")
            write.draft, write.result = draft, result
        return draft

    def _build_rows(self, writes: list[_Write], catalog: Catalog) -> _DraftedWrites:
        base_seq = catalog.seq  # first, so that a catalog which advances meanwhile voids the drafts
        state: ScopeState = catalog
        rows: list[LogRow] = []
        outcomes: list[Any] = []
        for write in writes:
            try:
                if not (draft := self._run_edit(catalog.scope_id, write, state)).is_empty:
                    if draft.record:
                        learn_analyzer(self._store, draft.record.analyzer)
                    rows += write.builder.rows(draft)
                    state = draft
                outcomes.append(write.result)
            except Exception as error:
                outcomes.append(error)
        pieces = [
            pa.Table.from_pylist(rows[start : start + ROWS_PER_CONVERSION], tables.SHARD)
            for start in range(0, len(rows), ROWS_PER_CONVERSION)
        ]
        return _DraftedWrites(
            writes, catalog, base_seq, pa.concat_tables(pieces) if pieces else None, outcomes
        )

    async def _draft_and_submit(self, scope_id: str, writes: list[_Write]) -> list[Any]:
        def build_rows() -> _DraftedWrites:
            return self._build_rows(writes, self._catalogs.recent(scope_id, RECENT_SECONDS))

        # In the shared commit below nothing can overtake a write, but drafting it again there holds up the table.
        for _ in range(ATTEMPTS_ALONE):
            drafted = await self._scope_threads.run(scope_id, build_rows)
            if drafted.rows is None or drafted.rows.get_total_buffer_size() <= LARGE_BYTES:
                break
            if await self._scope_threads.run(scope_id, self._commit_alone, drafted):
                return drafted.outcomes
        if (table := drafted.catalog.log.table) not in self._table_queues:
            commit = functools.partial(self._commit_in_thread, table)
            self._table_queues[table] = Coalescer(commit, lanes=1, shared_slots=self._commit_slots)
        return await self._table_queues[table].submit(drafted)

    async def _commit_in_thread(self, table: LogTable, group: list[_DraftedWrites]) -> list[Any]:
        return await asyncio.wrap_future(self._commit_threads.submit(self._commit_together, table, group))

    def _commit_alone(self, drafted: _DraftedWrites) -> bool:
        """Uploads the rows before it holds up the table. False if another process wrote to the scope first."""
        catalog = drafted.catalog
        return catalog.log.append_if(
            drafted.rows, lambda end: self._catalogs.catch_up(catalog, end).seq == drafted.base_seq
        )

    def _commit_together(self, table: LogTable, group: list[_DraftedWrites]) -> list[list[Any] | Exception]:
        waiting = {drafted.catalog.scope_id: drafted for drafted in group}
        outcomes: dict[str, list[Any] | Exception] = {}
        decided: dict[str, _DraftedWrites] = {}

        def decide(end: LogEnd, scope_ids: list[str]) -> pa.Table | None:
            decided.clear()
            for scope_id in scope_ids:
                try:
                    drafted = waiting[scope_id]
                    if self._catalogs.catch_up(drafted.catalog, end).seq != drafted.base_seq:
                        # Here, where no other process can overtake it again.
                        drafted = self._build_rows(drafted.writes, drafted.catalog)
                    decided[scope_id] = drafted
                except Exception as error:
                    outcomes[scope_id] = error
            rows = [drafted.rows for drafted in decided.values() if drafted.rows is not None]
            return pa.concat_tables(rows) if rows else None

        def committed(before: LogEnd, after: LogEnd) -> None:
            outcomes.update((scope_id, drafted.outcomes) for scope_id, drafted in decided.items())
            for drafted in decided.values():
                if drafted.rows is not None:
                    self._catalogs.note_commit(drafted.catalog, drafted.rows, before, after)

        try:
            ScopeLog(table, waiting).append(decide, committed)
        except Exception as error:
            return [outcomes.get(scope_id, error) for scope_id in waiting]
        return [outcomes[scope_id] for scope_id in waiting]
