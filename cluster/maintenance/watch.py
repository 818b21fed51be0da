"""Noticing a table's new commits, at a cost that falls for as long as it has none."""

import threading
import time
from collections import defaultdict
from typing import NamedTuple

from cluster.store import Table

REST_PER_IDLE_SECOND = 0.1
# An erasure must be gone within ten minutes, and a burst of writes is not merged until it is seen.
LONGEST_REST_SECONDS = 30


class _Look(NamedTuple):
    version: int
    changed_at: float
    next_at: float


class Watch:
    """Safe to share between threads, which then share its looks at the store."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._looks: dict[Table, _Look] = {}
        self._turns: defaultdict[Table, threading.Lock] = defaultdict(threading.Lock)

    def is_at(self, table: Table, version: int) -> bool:
        """Whether that was the newest version, and sound, at the last look."""
        with self._turns[table]:
            look = self._looks.get(table)
            if look is None or time.monotonic() >= look.next_at:
                look = self._looks[table] = self._look(table, look)
        seen = table.last_seen  # other work may have come upon a newer one since
        return seen is not None and seen.version == version and not table.damaged_versions

    def _look(self, table: Table, last: _Look | None) -> _Look:
        now, version = time.monotonic(), table.latest().version
        changed_at = last.changed_at if last and last.version == version else now
        rest = min(REST_PER_IDLE_SECOND * (now - changed_at), LONGEST_REST_SECONDS)
        return _Look(version, changed_at, now + max(rest, self._interval))

    def forget(self) -> None:
        self._looks.clear()
