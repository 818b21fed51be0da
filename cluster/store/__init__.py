"""The Lance tables that hold all state. No other package of the product imports Lance."""

from cluster.store.shard import NO_ROWS, START, Moved, Position, Shard, has_hash, scope_hash, scope_row
from cluster.store.store import Store
from cluster.store.table import ADDRESS, LostRace, Snapshot, Table, scan

__all__ = [
    "ADDRESS",
    "NO_ROWS",
    "START",
    "LostRace",
    "Moved",
    "Position",
    "Shard",
    "Snapshot",
    "Store",
    "Table",
    "has_hash",
    "scan",
    "scope_hash",
    "scope_row",
]
