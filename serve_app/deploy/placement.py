"""Which of a channel's replicas a scope's searches go to."""

import functools
import hashlib
import math
from collections import Counter

REPLICAS: dict[str, tuple[str, ...]] = {}
"""The ids of each deployment's running replicas, as this process's router last heard them."""

# A replica takes this much more than its even share before its scopes spill over (Mirrokni et al., SODA 2018).
LOAD_FACTOR = 1.5
ALWAYS_FITS = 8  # requests; a warm cache is worth a short queue


@functools.lru_cache(4096)
def preferences(scope_id: str, replicas: tuple[str, ...]) -> list[str]:
    """Rendezvous hashing: a replica that comes or goes moves only its own scopes."""
    return sorted(
        replicas,
        key=lambda replica: hashlib.blake2b(f"{replica}/{scope_id}".encode(), digest_size=8).digest(),
    )


def place(scope_ids: list[str], replicas: tuple[str, ...], busy: Counter[str]) -> dict[str, list[int]]:
    """The positions of the requests that each replica gets. `busy` counts those that they already have."""
    loads = Counter({replica: busy[replica] for replica in replicas})
    room = max(ALWAYS_FITS, math.ceil(LOAD_FACTOR * (loads.total() + len(scope_ids)) / len(replicas)))
    placed: dict[str, list[int]] = {}
    for position, scope_id in enumerate(scope_ids):
        replica = next(replica for replica in preferences(scope_id, replicas) if loads[replica] < room)
        loads[replica] += 1
        placed.setdefault(replica, []).append(position)
    return placed
