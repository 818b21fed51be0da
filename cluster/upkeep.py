"""What a serving cluster does by itself to keep its store small: a little of `compact`, every few seconds."""

import functools
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow as pa

from cluster.purge import pending_erasures, purge, times_of
from cluster.query_log import fragments_with_expired, without_expired
from cluster.store import START, Position, Shard, Store, Table
from cluster.store.cleaning import INDEXED_ROWS, old_versions, refresh_index, remove_versions
from cluster.store.merging import SMALL_BYTES, plan_merges, run_merge, tidy_shard, unchanged
from schemas.fields import seconds_since

logger = logging.getLogger("scopefuse")

# A table that is being written to is merged once it has this many fragments of a size.
FRAGMENTS_WORTH_MERGING = 16
SECONDS_BETWEEN_EXPIRIES = 600


@dataclass
class _Notes:
    seen: Position = START
    fragments: int = 0
    is_settled: bool = False
    old_versions: list[int] = field(default_factory=list)
    old_since: float = 0


class Upkeep:
    """Any number of these can work on one store."""

    def __init__(self, store: Store, grace: float) -> None:
        self._store = store
        self._grace = grace
        self._tidiers: dict[Table, Callable[[pa.Table], pa.Table]] = {
            **dict.fromkeys(store.shards(), functools.partial(tidy_shard, {})),
            store.keys: unchanged,
            store.queries: without_expired,
        }
        self._notes = {table: _Notes() for table in self._tidiers}
        self._expired_at = -math.inf
        self._erasing: dict[Shard, pa.Table] = {}
        """The erasures that have been seen and not yet purged."""
        self._failing: set[str] = set()
        """The tables that the last round could not look after."""

    def run_round(self) -> None:
        failing = set()
        for table in self._tidiers:
            try:
                self._tend(table)
                if table.damaged_versions:
                    failing.add(table.name)
            except Exception:
                failing.add(table.name)
                if table.name not in self._failing:
                    logger.exception("upkeep of the table %s failed", table.name)
        self._failing = failing
        ready = [shard for shard in self._erasing if shard.name not in failing]
        if not self._purge(ready) and len(ready) > 1:
            for shard in ready:  # one bad shard must not hold up the others
                self._purge([shard])

    def _purge(self, shards: list[Shard]) -> bool:
        try:
            purge(self._store, shards, self._grace)
        except Exception:
            logger.exception("a purge failed, and will be tried again")
            return False
        self._erasing = {shard: own for shard, own in self._erasing.items() if shard not in shards}
        return True

    def figures(self) -> dict[str, float]:
        """As of the last round. Safe to ask from another thread."""
        times = [time for own in list(self._erasing.values()) for time in times_of(own)]
        return {
            "fragments": sum(notes.fragments for notes in self._notes.values()),
            "failing_tables": len(self._failing),
            "erasure_backlog_seconds": max(map(seconds_since, times), default=0),
        }

    def _tend(self, table: Table) -> None:
        notes, position = self._notes[table], Position.of(table.latest())
        if table.damaged_versions:
            if table.name not in self._failing:
                logger.error(
                    "the table %s is damaged, and read-only until `scopefuse compact` repairs it", table.name
                )
            return
        stale = self._expired_fragments() if table is self._store.queries else set()
        is_idle = position.version == notes.seen.version
        if is_idle and notes.is_settled and not stale:
            return
        if isinstance(table, Shard) and len(erasures := pending_erasures(table, notes.seen.fragment)):
            self._erasing.setdefault(table, erasures)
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
            run_merge(table, merge, self._tidiers[table])
        if isinstance(table, Shard):
            refresh_index(table, INDEXED_ROWS)

        if time.monotonic() >= notes.old_since + self._grace:
            remove_versions(table, notes.old_versions)
            notes.old_versions, notes.old_since = old_versions(table), time.monotonic()
            notes.is_settled = is_idle and not notes.old_versions
        else:
            notes.is_settled = False

    def _expired_fragments(self) -> set[int]:
        if time.monotonic() < self._expired_at + SECONDS_BETWEEN_EXPIRIES:
            return set()
        self._expired_at = time.monotonic()
        return fragments_with_expired(self._store.queries)
