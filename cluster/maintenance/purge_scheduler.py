"""Finding a serving cluster's erasures, and running their purges so that none waits behind other work."""

import logging
import threading
from collections.abc import Callable

from cluster.maintenance.purge import DEADLINE_SECONDS, pending_erasures, purge, times_of
from cluster.maintenance.vector_indexing import give_up_vector_tables
from cluster.store import START, Position, Shard, Store
from cluster.store.cleaning import remove_history
from schemas.fields import seconds_since
from schemas.settings.root import Settings

logger = logging.getLogger("scopefuse")

REBUILDS_AT_ONCE = 2  # of vector tables, each of which takes much memory
URGENT_SECONDS = DEADLINE_SECONDS * 2 / 3

Start = Callable[[Callable[[], None]], None]


class Purges:
    """One thread may call `look_at` and `start_due`, and any the rest."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._seen: dict[Shard, Position] = {}
        self._pending: dict[Shard, frozenset[str]] = {}
        """The times of the erasures that have been seen and not yet purged."""
        self._running: set[tuple[Shard, bool]] = set()
        """Each with whether its purge is an urgent one."""
        self._failed: set[Shard] = set()
        self._noting = threading.Lock()

    def look_at(self, shard: Shard) -> None:
        position, seen = Position.of(shard.latest()), self._seen.get(shard, START)
        if position != seen and len(erasures := pending_erasures(shard, seen.fragment)):
            with self._noting:
                self._pending[shard] = self._pending.get(shard, frozenset()).union(times_of(erasures))
        self._seen[shard] = position

    def is_pending(self, shard: Shard) -> bool:
        return shard in self._pending

    def ages(self) -> dict[Shard, float]:
        """Of each table's oldest erasure, in seconds."""
        return {shard: seconds_since(min(own)) for shard, own in self._pending.copy().items()}

    def start_due(self, start: Start) -> None:
        """Shards share a purge, since it mostly waits. An old erasure gets one of its own."""
        running, ages = self._running.copy(), self.ages()
        shared, rebuilds = [], sum(shard.owner is not None and not urgent for shard, urgent in running)
        for shard in sorted(ages, key=ages.__getitem__, reverse=True):
            if (shard, True) in running or shard.damaged_versions:
                continue
            if ages[shard] > URGENT_SECONDS:
                self._start(start, [shard], True)
            elif (shard, False) in running:
                continue
            elif shard.owner is None:
                shared.append(shard)
            elif rebuilds < REBUILDS_AT_ONCE:
                rebuilds += 1
                self._start(start, [shard], False)
        if shared:
            self._start(start, shared, False)

    def _start(self, start: Start, shards: list[Shard], is_urgent: bool) -> None:
        def run() -> None:
            try:
                if not self._purge(shards, is_urgent) and len(shards) > 1:
                    for shard in shards:  # one bad shard must not hold up the others
                        self._purge([shard], is_urgent)
            finally:
                self._running.difference_update(claims)

        self._running.update(claims := [(shard, is_urgent) for shard in shards])
        start(run)

    def _purge(self, shards: list[Shard], is_urgent: bool) -> bool:
        seen = {shard: self._pending.get(shard, frozenset()) for shard in shards}
        try:
            for shard in shards:
                if is_urgent and shard.owner is not None:
                    give_up_vector_tables(shard, pending_erasures(shard))
            if not purge(self._store, shards, self._settings) or not self._failed.isdisjoint(shards):
                # The last step of a purge, after which it no longer finds its erasures.
                remove_history([*shards, self._store.queries], self._settings.jobs.cleanup_grace)
        except Exception:
            if not self._failed.issuperset(shards):
                logger.exception("a purge failed, and will be tried again")
            self._failed.update(shards)
            return False
        self._failed.difference_update(shards)
        with self._noting:
            for shard in shards:
                if later := self._pending.get(shard, frozenset()) - seen[shard]:
                    self._pending[shard] = later
                else:
                    self._pending.pop(shard, None)
        return True
