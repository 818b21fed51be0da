"""The Lance tables that hold all state. No other package of the product imports Lance."""

from cluster.store.shard import START, Position, Shard, scope_hash
from cluster.store.store import Store
from cluster.store.table import LostRace, Snapshot

__all__ = ["START", "LostRace", "Position", "Shard", "Snapshot", "Store", "scope_hash"]
