"""What a serving cluster does by itself to keep its store small: a little of `compact`, every few seconds."""

import functools
import itertools
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow as pa

from cluster.huge_scopes import index_vectors, move_huge_scopes, remove_tables, spent_vector_tables
from cluster.purge import pending_erasures, purge, times_of
from cluster.query_log import fragments_with_expired, without_expired
from cluster.store import START, Position, Shard, Store, Table
from cluster.store.cleaning import INDEXED_ROWS, old_versions, refresh_index, remove_versions
from cluster.store.merging import SMALL_BYTES, plan_merges, run_merge, tidy_shard, unchanged
from schemas.fields import seconds_since
from schemas.settings import Settings

logger = logging.getLogger("scopefuse")

# A table that is being written to is merged once it has this many fragments of a size.
FRAGMENTS_WORTH_MERGING = 16
SECONDS_BETWEEN_EXPIRIES = 600
PATIENCE_WHILE_WRITTEN = 4  # a bulk load would otherwise be indexed again and again


@dataclass
class _Notes:
    seen: Position = START
    fragments: int = 0
    is_settled: bool = False
    old_versions: list[int] = field(default_factory=list)
    old_since: float = 0


class Upkeep:
    """Any number of these can work on one store. Its two kinds of round can run side by side."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._grace = settings.jobs.cleanup_grace
        self._notes: defaultdict[Table, _Notes] = defaultdict(_Notes)
        self._sized_up: dict[Shard, tuple[int, bool]] = {}
        """The version that a slow round last saw, and whether the round before had seen it too."""
        self._expired_at = -math.inf
        self._erasing: dict[Shard, pa.Table] = {}
        """The erasures that have been seen and not yet purged."""
        self._noting = threading.Lock()
        self._failing: set[tuple[str, str]] = set()
        """The tables that their last round could not look after, each with that kind of round."""

    def start(self) -> list[threading.Thread]:
        """Run both kinds of round until the process ends."""

        def repeat(run: Callable[[], None]) -> None:
            while True:
                run()
                time.sleep(self._settings.upkeep_interval)

        threads = [
            threading.Thread(target=repeat, args=[run], daemon=True)
            for run in (self.run_round, self.run_slow_round)
        ]
        for thread in threads:
            thread.start()
        return threads

    def run_round(self) -> None:
        for table in itertools.chain(self._store.logs(), [self._store.keys, self._store.queries]):
            self._try("merging", table, functools.partial(self._tend, table))
        ready = [shard for shard in list(self._erasing) if shard.owner is None and self._is_well(shard)]
        if not self._purge(ready) and len(ready) > 1:
            for shard in ready:  # one bad shard must not hold up the others
                self._purge([shard])

    def run_slow_round(self) -> None:
        """The work on huge scopes, which can take minutes."""
        for shard in filter(self._is_well, self._store.logs()):
            if shard.owner is not None and shard in self._erasing:
                self._purge([shard])
            self._try("growing", shard, functools.partial(self._size_up, shard))

    def _is_well(self, table: Table) -> bool:
        return (table.name, "merging") not in self._failing

    def _try(self, kind: str, table: Table, work: Callable[[], None]) -> None:
        task, was_failing = (table.name, kind), (table.name, kind) in self._failing
        try:
            work()
        except Exception:
            self._failing.add(task)
            if not was_failing:
                logger.exception("upkeep of the table %s failed", table.name)
            return
        if not table.damaged_versions:
            self._failing.discard(task)
        elif not was_failing:
            self._failing.add(task)
            logger.error(
                "the table %s is damaged, and read-only until `scopefuse compact` repairs it", table.name
            )

    def _purge(self, shards: list[Shard]) -> bool:
        seen = {shard: self._erasing[shard] for shard in shards}
        try:
            purge(self._store, shards, self._settings)
        except Exception:
            logger.exception("a purge failed, and will be tried again")
            return False
        with self._noting:
            for shard in shards:
                if self._erasing[shard] is seen[shard]:
                    del self._erasing[shard]
        return True

    def _size_up(self, shard: Shard) -> None:
        version, huge_rows = shard.latest().version, self._settings.huge_scope_rows
        last_version, was_idle = self._sized_up.get(shard, (0, False))
        is_idle = version == last_version
        if shard.damaged_versions or (is_idle and was_idle):
            return
        if shard.owner is None:
            move_huge_scopes(self._store, shard, huge_rows)
        else:
            index_vectors(self._store, shard, huge_rows, 1 if is_idle else PATIENCE_WHILE_WRITTEN)
            if spent := spent_vector_tables(self._store, shard.owner):
                time.sleep(self._grace)
                remove_tables(self._store, spent)
        self._sized_up[shard] = version, is_idle

    def figures(self) -> dict[str, float]:
        """As of the last round. Safe to ask from another thread."""
        times = [time for own in list(self._erasing.values()) for time in times_of(own)]
        return {
            "fragments": sum(notes.fragments for notes in list(self._notes.values())),
            "failing_tables": len({name for name, _ in self._failing.copy()}),
            "erasure_backlog_seconds": max(map(seconds_since, times), default=0),
        }

    def _tend(self, table: Table) -> None:
        notes, position = self._notes[table], Position.of(table.latest())
        if table.damaged_versions:
            return
        stale = self._expired_fragments() if table is self._store.queries else set()
        is_idle = position.version == notes.seen.version
        if is_idle and notes.is_settled and not stale:
            return
        if isinstance(table, Shard) and len(erasures := pending_erasures(table, notes.seen.fragment)):
            with self._noting:
                earlier = self._erasing.get(table, erasures.slice(0, 0))
                self._erasing[table] = pa.concat_tables([earlier.slice(0, 1), erasures])
        notes.seen, notes.fragments = position, len(table.latest().fragment_ids())

        least = 2 if is_idle else FRAGMENTS_WORTH_MERGING
        merges = [merge for merge in plan_merges(table) if len(merge.fragment_ids) >= FRAGMENTS_WORTH_MERGING]
        if small := [
            merge
            for merge in plan_merges(table, stale, SMALL_BYTES)
            if len(merge.fragment_ids) >= least or stale
        ]:
            merges = small
        for merge in merges:
            run_merge(table, merge, self._tidier(table))
        if isinstance(table, Shard) and table.owner is None:
            refresh_index(table, INDEXED_ROWS)

        if time.monotonic() >= notes.old_since + self._grace:
            remove_versions(table, notes.old_versions)
            notes.old_versions, notes.old_since = old_versions(table), time.monotonic()
            notes.is_settled = is_idle and not notes.old_versions
        else:
            notes.is_settled = False

    def _tidier(self, table: Table) -> Callable[[pa.Table], pa.Table]:
        if isinstance(table, Shard):
            return functools.partial(tidy_shard, {})
        return without_expired if table is self._store.queries else unchanged

    def _expired_fragments(self) -> set[int]:
        if time.monotonic() < self._expired_at + SECONDS_BETWEEN_EXPIRIES:
            return set()
        self._expired_at = time.monotonic()
        return fragments_with_expired(self._store.queries)
