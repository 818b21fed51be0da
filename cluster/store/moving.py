"""Moving a huge scope's log from its shard to a dedicated table, while others write to it.

The table is a copy until one commit in the shard, the marker, says that the scope has moved.
Any process can take up a move that another has begun.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.failpoints import failpoint
from cluster.store.cleaning import repair
from cluster.store.entries import has_hash, look_up, scope_hash
from cluster.store.log_table import LogTable
from cluster.store.merging import SMALL_BYTES, plan_merges, run_merge, tidy_log
from cluster.store.store import Store
from cluster.store.table import FRAGMENT_BITS, Snapshot, scan, scan_fragments
from schemas.errors import ScopefuseError
from schemas.storage import tables

FEW_ROWS = 5000  # copied while the shard's writers wait
CATCH_UPS = 8
ROWS_AT_ONCE = 1024


def dedicate_table(store: Store, hash_: int) -> LogTable:
    """Give a scope a table of its own. By hash, since an erasure may have taken its id."""
    shard = store.shard_of_hash(hash_)
    table = shard.dedicated(hash_)
    if hash_ not in shard.moved():  # or a lost table would come back as an empty one
        # Before any row is read: a purge that does not see the table has then not been overtaken.
        store.create_dedicated(table)
        repair(table)  # it is only a copy so far, which `compact` does not look at
    failpoint("move.before_copy")
    for _ in range(CATCH_UPS):
        if hash_ in shard.moved() or _copy_new_rows(shard, shard.latest(), hash_) <= FEW_ROWS:
            break

    def attempt() -> None:
        if hash_ not in shard.moved(snapshot := shard.latest()):
            _copy_new_rows(shard, snapshot, hash_)
            table.make_durable(table.latest())
            failpoint("move.before_marker")
            key = {"scope_id": f"/{table.name}", "seq": 0, "family": "", "artifact_id": ""}
            marker = key | {"scope_hash": ~hash_, "entry": tables.MOVED_ENTRY}
            shard.append(pa.Table.from_pylist([marker], tables.SHARD), snapshot)

    shard.committing(attempt, takes_lock=True)
    failpoint("move.after_marker")
    _drop_leftovers(shard)
    return table


def dedicate_tables(store: Store, shard: LogTable, huge_rows: int) -> list[LogTable]:
    """To the shard's scopes that have this many rows. Returns the tables that have come into use."""
    before = shard.moved()
    _finish_moves(store, shard)
    for hash_, rows in shard.rows_by_scope_hash().items():
        if rows >= huge_rows and hash_ >= 0 and hash_ not in shard.fragment_map.moved:
            dedicate_table(store, hash_)
    _drop_leftovers(shard)
    return list(map(shard.dedicated, shard.fragment_map.moved - before))


def tables_with_traces(store: Store, scope_ids: Collection[str]) -> set[LogTable]:
    """For a purge: every table whose files may hold rows of these scopes. It may have to ask again afterwards."""
    hashes = set(map(scope_hash, scope_ids))
    for shard in (shards := set(map(store.shard_of_hash, hashes))):
        _finish_moves(store, shard)
        _drop_leftovers(shard)
    return shards.union(map(store.table_of_hash, hashes))


def adopt_dedicated_tables(store: Store) -> None:
    """For a restore: a shard that has been made anew does not know of them."""
    for shard in filter(store.dedicated_tables, store.shards()):
        try:
            shard.moved()
        except ScopefuseError:  # it fails later if the export needs it
            continue
        _finish_moves(store, shard)


def _finish_moves(store: Store, shard: LogTable) -> None:
    for table in store.dedicated_tables(shard):
        if table.owner is not None and table.owner not in shard.moved():
            dedicate_table(store, table.owner)


def _drop_leftovers(shard: LogTable) -> None:
    while moved := list(shard.moved()):
        hashes, starts, _ = shard.read_latest(shard.fragment_map.ranges)
        if not (holding := set((starts[np.isin(hashes, moved)] >> FRAGMENT_BITS).tolist())):
            return
        for merge in plan_merges(shard, holding, SMALL_BYTES):
            run_merge(shard, merge, lambda rows: tidy_log(rows.filter(~pc.field("scope_hash").isin(moved))))


def _copy_new_rows(shard: LogTable, snapshot: Snapshot, hash_: int) -> int:
    """In one commit and from one snapshot, so that an erasure never arrives without the rows that it voids."""
    table = shard.dedicated(hash_)

    def copy(readable: Snapshot) -> int:
        seqs = table.last_seqs(table.latest(), "scope_id", [hash_])

        def newer(rows: pa.Table) -> pa.Table:
            return rows.filter(pc.greater(rows["seq"], look_up(rows["scope_id"], seqs).fill_null(0)))

        keys = list(filter(len, map(newer, scan(readable, ["scope_id", "seq"], has_hash([hash_])))))
        if not keys:
            return 0
        wanted = f"{has_hash([hash_])} AND seq >= {min(pc.min(rows['seq']).as_py() for rows in keys):d}"
        # The newest fragments first: they are the small ones that upkeep will soon replace.
        fragments = sorted(readable.fragment_ids(), reverse=True)
        pieces = map(newer, scan_fragments(readable, fragments, tables.SHARD.names, wanted, ROWS_AT_ONCE))
        batches = (batch for rows in pieces for batch in rows.to_batches())
        reader = pa.RecordBatchReader.from_batches(tables.SHARD, batches)
        if not table.append_if(reader, lambda now: table.last_seqs(now, "scope_id", [hash_]) == seqs):
            return copy(readable)  # another process copied some
        return sum(map(len, keys))

    copied = shard.reading(snapshot, copy)
    failpoint("move.after_copy")
    return copied
