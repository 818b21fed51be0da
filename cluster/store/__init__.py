"""The Lance tables that hold all state. No other package of the product imports Lance."""

from cluster.store.cursor import BEGINNING, START, Cursor, Position
from cluster.store.entries import NO_ROWS, has_hash, scope_hash, scope_row
from cluster.store.log_table import LogEnd, LogTable
from cluster.store.scope_log import Changes, ScopeLog, StartAgain
from cluster.store.store import Store
from cluster.store.table import ADDRESS, LostRace, Snapshot, Table, scan
