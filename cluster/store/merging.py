"""Merging a table's fragments, and leaving out on the way what is no longer wanted.

Lance's own compaction neither syncs its files, nor sorts, nor trips the fence.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cluster.store.entries import tuples
from cluster.store.table import ADDRESS, FRAGMENT_BITS, FRAGMENT_BYTES, FRAGMENT_ROWS, Snapshot, Table, scan
from schemas.storage import tables

SMALL_BYTES = 4 * 2**20  # cheap enough to rewrite every few seconds

Tidy = Callable[[pa.Table], pa.Table]
"""Gives the rows of a merge as they are to be written."""
Dropped = Mapping[str, Mapping[str, int]]
"""Each scope's `ScopeRecord.dropped`."""


class Merge(NamedTuple):
    fragment_ids: list[int]
    nbytes: int


def plan_merges(table: Table, stale: Collection[int] = (), most_bytes: int = FRAGMENT_BYTES) -> list[Merge]:
    """For the fragments that are under half full, and the stale ones."""
    packs: list[list[int]] = []
    sizes: dict[int, int] = {}
    rows = nbytes = 0
    for fragment in table.latest().get_fragments():
        number, length = fragment.fragment_id, fragment.physical_rows
        size = sizes[number] = sum(file.file_size_bytes or 0 for file in fragment.metadata.files)
        if number in stale or (2 * size < most_bytes and 2 * length < FRAGMENT_ROWS):
            if not packs or nbytes + size > most_bytes or rows + length > FRAGMENT_ROWS:
                packs.append([])
                rows = nbytes = 0
            packs[-1].append(number)
            rows, nbytes = rows + length, nbytes + size
    worthwhile = (pack for pack in packs if len(pack) > 1 or pack[0] in stale)
    return [Merge(pack, sum(sizes[number] for number in pack)) for pack in worthwhile]


def run_merge(table: Table, merge: Merge, tidy: Tidy) -> bool:
    """False if another process has merged some of these fragments."""

    def is_whole(snapshot: Snapshot) -> bool:
        return set(merge.fragment_ids).issubset(snapshot.fragment_ids())

    def read(snapshot: Snapshot) -> pa.Table | None:
        fragments = list(filter(None, map(snapshot.get_fragment, merge.fragment_ids)))
        return snapshot.scanner(fragments=fragments).to_table() if is_whole(snapshot) else None

    rows = table.read_latest(read)
    return rows is not None and table.append_if(tidy(rows), is_whole, merge.fragment_ids)


def unchanged(rows: pa.Table) -> pa.Table:
    return rows


def fragments_where(table: Table, columns: list[str], holds: Callable[[pa.Table], pa.Array]) -> set[int]:
    def find(snapshot: Snapshot) -> Iterator[int]:
        for rows in scan(snapshot, [*columns, ADDRESS]):
            yield from pc.shift_right(rows[ADDRESS].filter(holds(rows)), FRAGMENT_BITS).unique().to_pylist()

    return table.read_latest(lambda snapshot: set(find(snapshot)))


def fragments_with_dropped(table: Table, dropped: Dropped) -> set[int]:
    def holds(rows: pa.Table) -> pa.Array:
        return pc.or_(*(_is_dropped(rows, producer, dropped) for producer in tables.PASSAGES_BY_PRODUCER))

    columns = ["scope_id", "seq", *tables.PASSAGES_BY_PRODUCER]
    return fragments_where(table, columns, holds) if dropped else set()


def tidy_log(rows: pa.Table, dropped: Dropped | None = None) -> pa.Table:
    """Without the dropped tokens and vectors, and with each scope's rows together."""
    if dropped:
        for producer, passages in tables.PASSAGES_BY_PRODUCER.items():
            void = _is_dropped(rows, producer, dropped)
            for column in (producer, passages):
                kept = pc.if_else(void, pa.scalar(None, rows[column].type), rows[column])
                rows = rows.set_column(rows.column_names.index(column), rows.field(column), kept)
        has_passages = pc.field("tokens").is_valid() | pc.field("vectors").is_valid()
        rows = rows.filter(has_passages | (pc.field("entry") != tables.PASSAGES_ENTRY))
    return rows.sort_by([("scope_hash", "ascending"), ("seq", "ascending")])  # stable: a write stays in order


def _is_dropped(rows: pa.Table, producer_column: str, dropped: Dropped) -> pa.Array:
    keys = tuples(rows, "scope_id", producer_column, "seq")
    return pa.array([seq <= dropped.get(id_, {}).get(producer, 0) for id_, producer, seq in keys], pa.bool_())
