"""Moving a huge scope's log out of its shard, while others write to it.

Its table follows the shard until one commit in the shard says that it has moved. Any process can take up a move.
"""

import functools

import pyarrow as pa
import pyarrow.compute as pc

from cluster.failpoints import failpoint
from cluster.store.cleaning import repair
from cluster.store.merging import SMALL_BYTES, plan_merges, run_merge, tidy_shard
from cluster.store.scope_group import by_scope
from cluster.store.shard import Shard, has_hash
from cluster.store.store import Store
from cluster.store.table import FRAGMENT_BITS, Snapshot, scan, scan_fragments
from schemas.storage import tables

FEW_ROWS = 5000  # copied while the shard's writers wait
CATCH_UPS = 8
ROWS_AT_ONCE = 1024


def move_out(store: Store, hash_: int) -> Shard:
    """By hash, so that it needs no id, which an erasure may have taken."""
    home, own = store.home_of(hash_), store.own_table(hash_)
    if hash_ not in home.moved():  # or a lost table would come back as an empty one
        # Before any row is read: a purge that does not see the table has then not been overtaken.
        store.create_own_table(hash_)
        repair(own)  # it is only a copy so far, which `compact` does not look at
    failpoint("move.before_copy")
    for _ in range(CATCH_UPS):
        if hash_ in home.moved() or _copy_news(home, home.latest(), own, hash_) <= FEW_ROWS:
            break

    def attempt() -> None:
        if hash_ not in home.moved(snapshot := home.latest()):
            _copy_news(home, snapshot, own, hash_)
            own.make_durable(own.latest())
            failpoint("move.before_marker")
            key = {"scope_id": f"/{own.name}", "seq": 0, "family": "", "artifact_id": ""}
            marker = key | {"scope_hash": ~hash_, "entry": tables.MOVED_ENTRY}
            home.append(pa.Table.from_pylist([marker], tables.SHARD), snapshot)

    home.committing(attempt, insists=True)
    failpoint("move.after_marker")
    drop_leftovers(home)
    return own


def finish_moves(store: Store, shard: Shard) -> None:
    """Those out of this shard that have been begun."""
    for hash_ in store.hashes_with_tables():
        if store.home_of(hash_) is shard and hash_ not in shard.moved():
            move_out(store, hash_)


def drop_leftovers(home: Shard) -> None:
    def tidy(moved: list[int], rows: pa.Table) -> pa.Table:
        return tidy_shard({}, rows.filter(~pc.field("scope_hash").isin(moved)))

    while moved := list(home.moved()):
        hashes, starts, _ = home.reading(home.latest(), home.fragment_map.runs)
        holding = {
            start >> FRAGMENT_BITS
            for h, start in zip(hashes.tolist(), starts.tolist(), strict=True)
            if h in moved
        }
        if not holding:
            return
        for merge in plan_merges(home, holding, SMALL_BYTES):
            run_merge(home, merge, functools.partial(tidy, moved))


def _copy_news(home: Shard, snapshot: Snapshot, own: Shard, hash_: int) -> int:
    """In one commit and from one snapshot, so that an erasure never arrives without the rows that it voids."""

    def copy(kept: Snapshot) -> int:
        seqs = _last_seqs(own, own.latest())

        def newer(rows: pa.Table) -> pa.Table:
            return rows.filter(pc.greater(rows["seq"], by_scope(rows, seqs).fill_null(0)))

        keys = [rows for rows in map(newer, scan(kept, ["scope_id", "seq"], has_hash([hash_]))) if len(rows)]
        if not keys:
            return 0
        wanted = f"{has_hash([hash_])} AND seq >= {min(pc.min(rows['seq']).as_py() for rows in keys):d}"
        # The newest fragments first: they are the small ones that upkeep will soon replace.
        news = map(
            newer,
            scan_fragments(
                kept, sorted(kept.fragment_ids(), reverse=True), tables.SHARD.names, wanted, ROWS_AT_ONCE
            ),
        )
        reader = pa.RecordBatchReader.from_batches(
            tables.SHARD, (batch for rows in news for batch in rows.to_batches())
        )
        if not own.add_if(reader, lambda now: _last_seqs(own, now) == seqs):
            return copy(kept)  # another process copied some
        return sum(map(len, keys))

    return home.reading(snapshot, copy)


def _last_seqs(own: Shard, snapshot: Snapshot) -> dict[str, int]:
    def read(kept: Snapshot) -> dict[str, int]:
        seqs: dict[str, int] = {}
        for rows in scan(kept, ["scope_id", "seq"]):
            for last in rows.group_by("scope_id").aggregate([("seq", "max")]).to_pylist():
                seqs[last["scope_id"]] = max(last["seq_max"], seqs.get(last["scope_id"], 0))
        return seqs

    return own.reading(snapshot, read)
