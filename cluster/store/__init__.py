"""The Lance tables that hold all state. No other package of the product imports Lance."""

from cluster.store.shard import START, Position, Shard, scope_hash, scope_row
from cluster.store.store import Store
from cluster.store.table import LostRace, Snapshot, Table, scan

__all__ = [
    "START",
    "LostRace",
    "Position",
    "Shard",
    "Snapshot",
    "Store",
    "Table",
    "scan",
    "scope_hash",
    "scope_row",
]
