"""Finding a serving cluster's erasures, and running their purges so that none waits behind other work."""

import logging
import math
import threading
import time
from collections.abc import Callable

from cluster.maintenance.purge import DEADLINE_SECONDS, finish_purge, pending_erasures, purge, times_of
from cluster.maintenance.vector_indexing import give_up_vector_tables
from cluster.maintenance.watch import Watch
from cluster.store import START, LogTable, Position, Store, Table
from schemas.fields import seconds_since
from schemas.settings.root import Settings

logger = logging.getLogger("scopefuse")

REBUILDS_AT_ONCE = 2  # of vector tables, each of which takes much memory
SECONDS_BETWEEN_REBUILDS = 180  # of one scope's, so that its erasures share them
URGENT_SECONDS = DEADLINE_SECONDS * 2 / 3

Start = Callable[[Callable[[], None]], None]


class PurgeScheduler:
    """One thread may call `look_at`, `keep_only` and `start_due`, and any the rest."""

    def __init__(self, store: Store, settings: Settings, watch: Watch) -> None:
        self._watch = watch
        self._store = store
        self._settings = settings
        self._seen: dict[LogTable, Position] = {}
        self._pending: dict[LogTable, frozenset[str]] = {}
        """The times of the erasures that have been seen and not yet purged."""
        self._running: set[tuple[LogTable, bool]] = set()
        """Each with whether its purge is an urgent one."""
        self._failed: set[LogTable] = set()
        self._rebuilt_at: dict[LogTable, float] = {}
        self._noting = threading.Lock()

    def look_at(self, table: LogTable) -> None:
        if self._watch.is_at(table, (seen := self._seen.get(table, START)).version):
            return
        position = Position.of(table.latest())
        if position != seen and len(erasures := pending_erasures(table, seen)):
            with self._noting:
                self._pending[table] = self._pending.get(table, frozenset()).union(times_of(erasures))
        self._seen[table] = position

    def keep_only(self, tables: set[Table]) -> None:
        """A purge that runs or has failed is seen through: in its last step, no other keeper could find it."""
        unfinished = {table for table, _ in self._running.copy()} | self._failed
        with self._noting:
            for table in self._seen.keys() - tables - unfinished:
                del self._seen[table]
                self._pending.pop(table, None)

    def is_pending(self, table: LogTable) -> bool:
        return table in self._pending

    def ages(self) -> dict[LogTable, float]:
        """Of each table's oldest erasure, in seconds."""
        return {table: seconds_since(min(times)) for table, times in self._pending.copy().items()}

    def start_due(self, start: Start) -> None:
        """Shards share a purge, since it mostly waits. An old erasure gets one of its own."""
        running, ages = self._running.copy(), self.ages()
        shared, rebuilds = [], sum(table.is_dedicated and not urgent for table, urgent in running)
        for table in sorted(ages, key=ages.__getitem__, reverse=True):
            if (table, True) in running or table.damaged_versions:
                continue
            if ages[table] > URGENT_SECONDS:
                self._start(start, [table], True)
            elif (table, False) in running:
                continue
            elif not table.is_dedicated:
                shared.append(table)
            elif rebuilds < REBUILDS_AT_ONCE and self._may_rebuild(table):
                rebuilds, self._rebuilt_at[table] = rebuilds + 1, time.monotonic()
                self._start(start, [table], False)
        if shared:
            self._start(start, shared, False)

    def _may_rebuild(self, table: LogTable) -> bool:
        return (
            table in self._failed
            or time.monotonic() >= self._rebuilt_at.get(table, -math.inf) + SECONDS_BETWEEN_REBUILDS
        )

    def _start(self, start: Start, tables: list[LogTable], is_urgent: bool) -> None:
        def run() -> None:
            try:
                if not self._purge(tables, is_urgent) and len(tables) > 1:
                    for table in tables:  # one bad table must not hold up the others
                        self._purge([table], is_urgent)
            finally:
                self._running.difference_update(claims)

        self._running.update(claims := [(table, is_urgent) for table in tables])
        start(run)

    def _purge(self, tables: list[LogTable], is_urgent: bool) -> bool:
        seen = {table: self._pending.get(table, frozenset()) for table in tables}
        try:
            for table in tables:
                if is_urgent and table.is_dedicated:
                    give_up_vector_tables(table, pending_erasures(table))
            if not purge(self._store, tables, self._settings) or not self._failed.isdisjoint(tables):
                finish_purge(self._store, tables, self._settings.jobs.cleanup_grace)
        except Exception:
            if not self._failed.issuperset(tables):
                logger.exception("a purge failed, and will be tried again")
            self._failed.update(tables)
            return False
        self._failed.difference_update(tables)
        with self._noting:
            for table in tables:
                if later := self._pending.get(table, frozenset()) - seen[table]:
                    self._pending[table] = later
                else:
                    self._pending.pop(table, None)
        return True
