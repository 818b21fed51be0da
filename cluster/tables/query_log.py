"""The query log: a sample of searches, written in the background, and the feedback on them."""

import asyncio
import contextvars
import functools
import logging
import random
import secrets
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from cluster.concurrency.coalescer import Coalescer
from cluster.concurrency.threads import READING
from cluster.store import Store, Table, has_hash, scan, scope_hash
from cluster.store.merging import fragments_where
from schemas.errors import ScopefuseError
from schemas.fields import artifact_id_of, clock
from schemas.settings.operations import QueryLogSettings
from schemas.storage import tables
from schemas.storage.query_log import LoggedSearch

logger = logging.getLogger("scopefuse")

FLUSH_SECONDS = 1.0
MAX_WAITING_BYTES = 64 * 2**20
TIME_DIGITS = 14  # a search id starts with its time


def search_id_bound(microseconds: int) -> str:
    """Sorts after the ids of all earlier searches."""
    return f"{microseconds:0{TIME_DIGITS}x}"


class QueryLog:
    """Belongs to one event loop."""

    def __init__(self, store: Store, settings: QueryLogSettings) -> None:
        self._table = store.queries
        self._sample = settings.sample
        self._retention = int(settings.retention_days * 86_400e6)
        self._waiting: list[dict[str, Any]] = []
        self._waiting_bytes = 0
        self._timer: asyncio.Task[None] | None = None
        self._commits: Coalescer[list[dict[str, Any]], None] = Coalescer(self._commit_in_thread, lanes=1)
        self._thread = ThreadPoolExecutor(1, "query-log")

    def samples(self) -> bool:
        return random.random() < self._sample and self._waiting_bytes < MAX_WAITING_BYTES

    def add(self, search: LoggedSearch) -> str:
        """Returns the search's id, without waiting for the disk."""
        search_id = search_id_bound(clock()) + secrets.token_hex(9)
        self._waiting.append(row := self._row(search_id, search.scope_id) | {"search": search.encode()})
        self._waiting_bytes += len(row["search"])
        if self._timer is None:
            self._timer = asyncio.create_task(self._flush_soon(), context=contextvars.Context())
        return search_id

    async def flush(self) -> None:
        """A failure loses these searches from the log, and nothing else."""
        rows, self._waiting = self._waiting, []
        try:
            await self._commits.submit(rows)
        except Exception:
            logger.exception("the query log lost %d searches", len(rows))
        finally:
            self._waiting_bytes -= sum(len(row["search"]) for row in rows)

    async def add_feedback(self, scope_id: str, search_id: str, grades_by_id: Mapping[str, int]) -> None:
        """Returns once the labels are on disk."""
        await self.flush()
        find = functools.partial(READING.run, scope_id, self._expiry_of, scope_id, search_id)
        age = (clock() - int(search_id[:TIME_DIGITS], 16)) / 1e6
        if (expires_at := await find()) is None and abs(age) < 2 * FLUSH_SECONDS:
            await asyncio.sleep(2 * FLUSH_SECONDS)  # another replica may not have written it yet
            expires_at = await find()
        if expires_at is None:
            raise ScopefuseError("search_not_found", "the scope's query log has no such search, or no longer")
        grades = {artifact_id_of(id_): grade for id_, grade in grades_by_id.items()}
        labels = {"labels": orjson.dumps(grades), "expires_at": expires_at}
        await self._commits.submit([self._row(search_id, scope_id) | labels])

    def _row(self, search_id: str, scope_id: str) -> dict[str, Any]:
        now = clock()
        times = {"written_at": now, "expires_at": now + self._retention}
        return {"search_id": search_id, "scope_hash": scope_hash(scope_id), **times}

    def _expiry_of(self, scope_id: str, search_id: str) -> int | None:
        wanted = f"search_id = '{int(search_id, 16):032x}' AND {unexpired('search', [scope_id])}"
        pieces = self._table.read_latest(lambda snapshot: list(scan(snapshot, ["expires_at"], wanted)))
        return next((rows["expires_at"][0].as_py() for rows in pieces if len(rows)), None)

    async def _flush_soon(self) -> None:
        await asyncio.sleep(FLUSH_SECONDS)
        self._timer = None
        await self.flush()

    async def _commit_in_thread(self, groups: list[list[dict[str, Any]]]) -> list[None]:
        if rows := [row for group in groups for row in group]:
            await asyncio.wrap_future(
                self._thread.submit(lambda: self._table.add(pa.Table.from_pylist(rows, tables.QUERIES)))
            )
        return [None] * len(groups)


def fragments_with_expired(log: Table) -> set[int]:
    return fragments_where(log, ["expires_at"], lambda rows: pc.less_equal(rows["expires_at"], clock()))


def without_expired(rows: pa.Table) -> pa.Table:
    return rows.filter(pc.greater(rows["expires_at"], clock()))


def unexpired(column: str, scope_ids: Collection[str]) -> str:
    """SQL for the rows that have a value in the column. No scope ids mean every scope."""
    of_scopes = has_hash(list(map(scope_hash, scope_ids))) if scope_ids else "true"
    return f"{column} IS NOT NULL AND expires_at > {clock():d} AND {of_scopes}"
