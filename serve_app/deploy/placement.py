"""Which of a channel's replicas a scope's searches go to, and which keeper a shard belongs to."""

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Iterable

REPLICAS: dict[str, tuple[str, ...]] = {}
"""The ids of each deployment's running replicas, as this process's router last heard them."""

# A replica takes this much more than its even share before its busy scopes spill over (Mirrokni et al., SODA 2018).
LOAD_FACTOR = 1.5
ALWAYS_FITS = 8  # requests; a warm cache is worth a short queue
BUSY_SCOPE = 4  # requests; for one with fewer, a second copy would cost more than the wait


@functools.lru_cache(4096)
def preferences(key: str, replicas: tuple[str, ...]) -> list[str]:
    """Rendezvous hashing: a replica that comes or goes moves only its own keys."""
    return sorted(
        replicas,
        key=lambda replica: hashlib.blake2b(f"{replica}/{key}".encode(), digest_size=8).digest(),
    )


def belongs_to(replica: str, deployment: str, key: str) -> bool:
    """A replica that has heard of no others takes every key, so that none is left to nobody."""
    return preferences(key, tuple({replica, *REPLICAS.get(deployment, ())}))[0] == replica


class Placement:
    """The requests that one caller has in flight to a deployment's replicas."""

    def __init__(self) -> None:
        self._by_replica: Counter[str] = Counter()
        self._by_scope: Counter[tuple[str, str]] = Counter()

    def place(self, scope_ids: list[str], replicas: tuple[str, ...]) -> dict[str, list[int]]:
        """The positions of the requests that each replica gets. They count until they are released."""
        total = self._by_replica.total() + len(scope_ids)
        room = max(ALWAYS_FITS, math.ceil(LOAD_FACTOR * total / len(replicas)))
        placed: dict[str, list[int]] = {}
        for position, scope_id in enumerate(scope_ids):
            replica = next(
                replica
                for replica in preferences(scope_id, replicas)
                if self._by_replica[replica] < room or self._by_scope[replica, scope_id] < BUSY_SCOPE
            )
            self._by_replica[replica] += 1
            self._by_scope[replica, scope_id] += 1
            placed.setdefault(replica, []).append(position)
        return placed

    def release(self, replica: str, scope_ids: Iterable[str]) -> None:
        released = Counter((replica, scope_id) for scope_id in scope_ids)
        self._by_scope -= released
        self._by_replica -= Counter({replica: released.total()})
