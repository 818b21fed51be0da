"""What a serving cluster does by itself to keep its store small: a little of `compact`, every few seconds."""

import functools
import itertools
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cluster.failpoints import failpoint
from cluster.maintenance.expiring import Expirer
from cluster.maintenance.purge import clear_missed_searches, remove_purged_names
from cluster.maintenance.purge_scheduler import PurgeScheduler, Start
from cluster.maintenance.reconciler import Reconciler
from cluster.maintenance.vector_indexing import (
    index_vectors,
    obsolete_vector_tables,
    rebuild_damaged,
    remove_tables,
)
from cluster.maintenance.watch import Watch
from cluster.store import START, LogTable, Position, Store, Table
from cluster.store.cleaning import INDEXED_ROWS, old_versions, refresh_index, remove_versions
from cluster.store.merging import SMALL_BYTES, Tidy, plan_merges, run_merge, tidy_log, unchanged
from cluster.store.moving import dedicate_tables
from cluster.store.vector_tables import files_below
from cluster.store.write_failures import WriteFailure
from cluster.tables.query_log import fragments_with_expired, without_expired
from schemas.settings.root import Settings

logger = logging.getLogger("scopefuse")

# A table that is being written to is merged once it has this many fragments of a size.
FRAGMENTS_WORTH_MERGING = 16
SECONDS_BETWEEN_EXPIRIES = 600
SHARED = "shared"  # the work that belongs to no shard: on the keys and the query log
PATIENCE_WHILE_WRITTEN = 4  # a bulk load would otherwise be indexed again and again
SECONDS_BETWEEN_S3_LISTINGS = 60  # of a vector table's files
SECONDS_BETWEEN_READINGS = 86_400  # of a vector table whose files seem unchanged


@dataclass
class _MergeState:
    seen: Position = START
    fragments: int = 0
    is_settled: bool = False
    old_versions: list[int] = field(default_factory=list)
    old_since: float = 0
    cleanups: int = 0


@dataclass
class _GrowthState:
    version: int = 0
    was_idle: bool = False
    """Whether the round before had seen that version too."""
    vector_tables: list[str] = field(default_factory=list)
    sound_files: list[dict[str, float]] = field(default_factory=list)
    listed_at: float = -math.inf
    read_at: float = -math.inf
    obsolete_since: dict[str, float] = field(default_factory=dict)


def _in_a_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()


class Upkeep:
    """Any number of these can work on one store, even on one shard. Its three kinds of round can run side by side."""

    def __init__(
        self, store: Store, settings: Settings, owns: Callable[[str], bool] = lambda _: True
    ) -> None:
        """`owns` is asked in every round, with a shard's name or with `SHARED`. A huge scope goes with its shard."""
        self._owns = owns
        self._watch = Watch(settings.upkeep_interval)
        self._store = store
        self._settings = settings
        self._grace = settings.jobs.cleanup_grace
        self._merging: defaultdict[Table, _MergeState] = defaultdict(_MergeState)
        self._growth: defaultdict[LogTable, _GrowthState] = defaultdict(_GrowthState)
        self._expired_at = -math.inf
        self._purges = PurgeScheduler(store, settings, self._watch)
        self._expirer = Expirer(store, self._watch)
        self._reconciler = Reconciler(store, self._watch)
        self._failure: WriteFailure | None = None
        self._failing: set[tuple[str, str]] = set()
        """The tables that their last round could not look after, each with that kind of round."""
        self._stopped = threading.Event()

    def start(self) -> list[threading.Thread]:
        """Run every kind of round until `stop`, or until the process ends."""

        def repeat(run: Callable[[], None]) -> None:
            while not self._stopped.is_set():
                run()
                self._stopped.wait(self._settings.upkeep_interval)

        rounds = self._merging_round, lambda: self._erasing_round(_in_a_thread), self._growing_round
        threads = [threading.Thread(target=repeat, args=[run], daemon=True) for run in rounds]
        for thread in threads:
            thread.start()
        return threads

    def stop(self) -> None:
        self._stopped.set()

    def run_round(self) -> None:
        """Merges and then purges, all in this thread, and with a new look at each table."""
        self._watch.forget()
        self._merging_round()
        self._erasing_round(lambda work: work())

    def run_slow_round(self) -> None:
        """The work on huge scopes, which can take minutes."""
        self._watch.forget()
        self._growing_round()

    def _log_tables(self) -> Iterator[LogTable]:
        for shard in self._store.shards():
            if self._owns(shard.name):
                yield from shard.holders()

    def _merging_round(self) -> None:
        owns_shared = self._owns(SHARED)
        earlier_failure, self._failure = self._failure, self._store.write_failure() if owns_shared else None
        if self._failure and self._failure != earlier_failure:
            logger.error("the store takes no writes: %s", self._failure.reason)
        self._try("reconciling", self._store.keys, lambda: self._reconciler.run_round(self._log_tables))
        visited: set[Table] = set()
        for table in itertools.chain(
            self._log_tables(), [self._store.keys, self._store.queries] if owns_shared else []
        ):
            self._try("merging", table, functools.partial(self._compact, table))
            visited.add(table)
        self._hand_over(visited, ["merging"], self._merging)

    def _erasing_round(self, start: Start) -> None:
        visited: set[Table] = set()
        for table in self._log_tables():
            self._try("expiring", table, functools.partial(self._expirer.sweep, table))
            self._try("erasing", table, functools.partial(self._purges.look_at, table))
            visited.add(table)
        self._hand_over(visited, ["expiring", "erasing"], {})
        self._purges.keep_only(visited)
        self._purges.start_due(start)

    def _growing_round(self) -> None:
        visited: set[Table] = set()
        for table in self._log_tables():
            if self._is_healthy(table):
                self._try("growing", table, functools.partial(self._look_after_huge_scopes, table))
            visited.add(table)
        self._hand_over(visited, ["growing"], self._growth)

    def _hand_over(self, kept: set[Table], kinds: list[str], states: dict[Any, Any]) -> None:
        """Forgets the other tables. Their new keeper reports on them, and one that comes back is met afresh."""
        names = {table.name for table in kept}
        self._failing -= {task for task in self._failing.copy() if task[1] in kinds and task[0] not in names}
        for table in states.keys() - kept:
            del states[table]

    def _is_healthy(self, table: Table) -> bool:
        return (table.name, "merging") not in self._failing

    def _try(self, kind: str, table: Table, work: Callable[[], object]) -> None:
        task, was_failing = (table.name, kind), any(name == table.name for name, _ in self._failing.copy())
        try:
            work()
        except Exception:
            self._failing.add(task)
            if not was_failing:
                logger.exception("upkeep of the table %s failed", table.name)
            return
        (self._failing.add if table.damaged_versions else self._failing.discard)(task)
        if table.damaged_versions and not was_failing:
            logger.error(
                "the table %s is damaged, and read-only until `scopefuse compact` repairs it", table.name
            )

    def _look_after_huge_scopes(self, table: LogTable) -> None:
        state = self._growth[table]
        version = state.version if self._watch.is_at(table, state.version) else table.latest().version
        huge_rows = self._settings.huge_scope_rows
        is_idle = version == state.version
        # A huge scope's purge builds its vector table, and removes the others.
        if table.damaged_versions or (table.is_dedicated and self._purges.is_pending(table)):
            return
        if not (is_idle and state.was_idle and not state.obsolete_since):
            if not table.is_dedicated:
                dedicate_tables(self._store, table, huge_rows)
            else:
                index_vectors(self._store, table, huge_rows, 1 if is_idle else PATIENCE_WHILE_WRITTEN)
                state.vector_tables = [r.table["name"] for r in table.scope_records().values() if r.table]
                self._remove_obsolete(table, state)
        state.version, state.was_idle = version, is_idle
        if state.vector_tables:
            self._rebuild_if_damaged(table, state)

    def _remove_obsolete(self, table: LogTable, state: _GrowthState) -> None:
        now, obsolete = time.monotonic(), obsolete_vector_tables(self._store, table)
        state.obsolete_since = {name: state.obsolete_since.get(name, now) for name in obsolete}
        due = [name for name, since in state.obsolete_since.items() if now >= since + self._grace]
        remove_tables(self._store, due)

    def _rebuild_if_damaged(self, table: LogTable, state: _GrowthState) -> None:
        now = time.monotonic()
        if not table.storage.is_local and now < state.listed_at + SECONDS_BETWEEN_S3_LISTINGS:
            return
        with table.failing_clearly():
            files = [files_below(self._store.storage_of(name)) for name in state.vector_tables]
        if files != state.sound_files or now >= state.read_at + SECONDS_BETWEEN_READINGS:
            for name in rebuild_damaged(self._store, table, self._settings.huge_scope_rows):
                logger.warning("rebuilt the damaged vector table %s", name)
            state.sound_files, state.read_at = files, now
        state.listed_at = now

    def figures(self) -> dict[str, float]:
        """As of the last round. Safe to ask from another thread."""
        return {
            "fragments": sum(state.fragments for state in list(self._merging.values())),
            "failing_tables": len({name for name, _ in self._failing.copy()}),
            "store_unwritable": int(self._failure is not None),
            "erasure_backlog_seconds": max(self._purges.ages().values(), default=0),
        }

    def _compact(self, table: Table) -> None:
        state = self._merging[table]
        if (
            state.is_settled
            and table is not self._store.queries
            and self._watch.is_at(table, state.seen.version)
        ):
            return
        position = Position.of(table.latest())
        if table.damaged_versions:
            return
        stale = self._expired_fragments() if table is self._store.queries else set()
        is_idle = position.version == state.seen.version
        if is_idle and state.is_settled and not stale:
            return
        if state.is_settled and not is_idle:
            state.cleanups = 0  # a whole purge may have come and gone since the last look
        state.is_settled = False
        state.seen, state.fragments = position, len(table.latest().fragment_ids())

        try:
            self._merge(table, is_idle, stale)
        finally:  # on a full disk, this is what makes room
            if is_due := time.monotonic() >= state.old_since + self._grace:
                remove_versions(table, state.old_versions)
                # Once the versions from before the last rest have gone. It sees all later purges begin.
                if state.cleanups == 1 and isinstance(table, LogTable):
                    remove_purged_names(self._store, table, self._grace)
                state.cleanups += 1
                state.old_versions, state.old_since = old_versions(table), time.monotonic()
        state.is_settled = is_due and is_idle and not state.old_versions

    def _merge(self, table: Table, is_idle: bool, stale: set[int]) -> None:
        least = 2 if is_idle else FRAGMENTS_WORTH_MERGING
        merges = [merge for merge in plan_merges(table) if len(merge.fragment_ids) >= FRAGMENTS_WORTH_MERGING]
        small = [m for m in plan_merges(table, stale, SMALL_BYTES) if len(m.fragment_ids) >= least or stale]
        for merge in small or merges:
            failpoint("upkeep.before_merge")
            run_merge(table, merge, self._tidier(table))
        if isinstance(table, LogTable) and not table.is_dedicated:
            refresh_index(table, INDEXED_ROWS)

    def _tidier(self, table: Table) -> Tidy:
        if isinstance(table, LogTable):
            return tidy_log
        return without_expired if table is self._store.queries else unchanged

    def _expired_fragments(self) -> set[int]:
        if time.monotonic() < self._expired_at + SECONDS_BETWEEN_EXPIRIES:
            return set()
        self._expired_at = time.monotonic()
        clear_missed_searches(self._store)
        return fragments_with_expired(self._store.queries)
