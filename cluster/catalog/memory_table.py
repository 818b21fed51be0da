"""A scope's memories in columns, to filter and order them without decoding each."""

import math
import threading
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.catalog.heads import Heads
from cluster.concurrency.allocator import note_decoded
from retrieval.filters.columns import Mask, among
from retrieval.filters.fields import FieldColumns
from retrieval.index.growable import Growable
from schemas.api.where import Comparison, Condition, FieldPath
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC
from schemas.fields import artifact_id_of
from schemas.storage.records import ACTIVE

Rows = NDArray[np.intp]
SortKey = list[Any]
"""A number for each field of an order, and then the id."""

ID = ("id",)
SORT_FIELDS = {
    "time": ("time", "position", "created"),
    "position": ("position", "time", "created"),
    "created": ("created",),
    "updated": ("updated", "created"),
    "id": (),
}
THREAD_FIELDS = frozenset((name,) for name in ("thread", *SORT_FIELDS["position"]))
LAST = 1e300  # in place of a missing position; JSON has no infinity for the cursor
REPLACED, FORGOTTEN, SEARCHED = range(3)
WASTE_ALLOWANCE = 1000  # rows


def fields_of_order(order: str) -> frozenset[FieldPath]:
    return frozenset((name,) for name in SORT_FIELDS[order.removeprefix("-")])


class MemoryTable:
    """A row is never changed, only replaced. `note` is for any thread, and the rest for one at a time."""

    def __init__(self, heads: Heads[Any], fields: Iterable[FieldPath]) -> None:
        self.heads = heads
        self.fields = FieldColumns({ID, *fields})
        self._id_hashes, self._states, self._expiries = (
            Growable(np.int64),
            Growable(np.int8),
            Growable(np.int64),
        )
        self._text_sizes = Growable(np.int32)
        self._changed: dict[str, None] = {}
        self._noting = threading.Lock()

    @property
    def nbytes(self) -> int:
        columns = self.fields, self._id_hashes, self._states, self._expiries, self._text_sizes
        return sum(column.nbytes for column in columns)

    @property
    def is_mostly_waste(self) -> bool:
        return len(self._states) + len(self._changed) > 2 * len(self.heads.ids(ATOMIC.name)) + WASTE_ALLOWANCE

    def note(self, artifact_ids: Iterable[str]) -> None:
        """These heads are new, have changed, or are gone."""
        with self._noting:
            self._changed.update(dict.fromkeys(artifact_ids))

    def catch_up(self) -> None:
        """Blocks, in a huge scope."""
        with self._noting:
            changed, self._changed = list(self._changed), {}
        if not changed:
            return
        try:
            self._states.values[self.named(changed)] = REPLACED
            for heads in self.heads.walk(ATOMIC.name, changed):
                memories = [head.artifact() for head in heads.values()]
                self.fields.add(range(len(self._states), len(self._states) + len(heads)), memories)
                self._id_hashes.extend(list(map(hash, heads)))
                self._states.extend(
                    [SEARCHED if memory.state == ACTIVE else FORGOTTEN for memory in memories]
                )
                self._expiries.extend([memory.expiry for memory in memories])
                self._text_sizes.extend([len(memory.content["text"].encode()) for memory in memories])
        except BaseException:
            self.note(changed)
            raise
        note_decoded(len(changed))

    def named(self, artifact_ids: Collection[str]) -> Mask:
        return among(self._id_hashes.values, list(map(hash, artifact_ids)))

    def passing(self, where: Condition | None, clock: int, with_forgotten: bool = False) -> Mask:
        rows: Mask = (self._states.values >= (FORGOTTEN if with_forgotten else SEARCHED)) & (
            self._expiries.values > clock
        )
        return rows if where is None else rows & self.fields.passing(where, len(rows))

    def forgotten(self) -> Mask:
        rows: Mask = self._states.values == FORGOTTEN
        return rows

    def text_bytes(self, rows: Mask) -> int:
        return int(self._text_sizes.values[rows].sum(dtype=np.int64))

    def artifact_ids(self, rows: Rows) -> list[str]:
        return list(map(artifact_id_of, self._ids().take(rows).to_pylist()))

    def page(
        self, passing: Mask, order: str, after: SortKey | None, count: int, skipped: int = 0
    ) -> list[SortKey]:
        """The first `count` passing rows past a key, less those `skipped`. No more are sorted than need be."""
        ordering = _Ordering(self._sort_columns(order), self._ids(), order.startswith("-"))
        rows = passing.nonzero()[0]
        if after is not None:
            if list(map(type, after)) != [*[float] * len(SORT_FIELDS[order.removeprefix("-")]), str]:
                raise ScopefuseError("invalid_cursor", "the cursor is malformed")
            rows = rows[ordering.are_past(rows, after)]
        if (stride := math.isqrt(len(rows) // count)) > 2:
            # At least `count` rows come no later than the last of a sample's first `count`.
            rows = rows[~ordering.are_past(rows, ordering.first(rows[::stride], count)[-1])]
        return ordering.first(rows, count, skipped)

    def thread(self, passing: Mask, name: str) -> Rows:
        """Its passing rows, in its order."""
        rows = (
            passing & self.fields.passing(Comparison(("thread",), "$in", (name,)), len(passing))
        ).nonzero()[0]
        return rows[np.lexsort([column[rows] for column in reversed(self._sort_columns("position"))])]

    def _ids(self) -> pa.Array:
        return self.fields.columns[ID].texts.array()

    def _sort_columns(self, order: str) -> list[NDArray[np.float64]]:
        columns = []
        for name in SORT_FIELDS[order.removeprefix("-")]:
            numbers = self.fields.columns[name,].numbers
            if len(values := numbers.floats.values) < len(self._states):
                values = np.full(len(self._states), -LAST if order.startswith("-") else LAST)
                values[numbers.rows.values] = numbers.floats.values
            columns.append(values)
        return columns


class _Ordering:
    def __init__(self, columns: list[NDArray[np.float64]], ids: pa.Array, descends: bool) -> None:
        self._columns, self._ids, self._descends = columns, ids, descends

    def first(self, rows: Rows, count: int, skipped: int = 0) -> list[SortKey]:
        arrays = [*(column[rows] for column in self._columns), self._ids.take(rows)]
        keys = pa.record_batch(arrays, names=list(map(str, range(len(arrays)))))
        direction = "descending" if self._descends else "ascending"
        in_order = pc.sort_indices(keys, [(name, direction) for name in keys.column_names])
        keys = keys.take(in_order[skipped:count])
        return list(map(list, zip(*(column.to_pylist() for column in keys.columns), strict=True)))

    def are_past(self, rows: Rows, key: SortKey) -> Mask:
        past, tied = np.zeros(len(rows), np.bool_), np.arange(len(rows))
        for column, bound in zip(self._columns, key, strict=False):
            values = column.take(rows)
            past[tied if len(tied) < len(past) else slice(None)] = (
                values < bound if self._descends else values > bound
            )
            equal = (values == bound).nonzero()[0]
            rows, tied = rows[equal], tied[equal]
        past[tied] = np.asarray((pc.less if self._descends else pc.greater)(self._ids.take(rows), key[-1]))
        return past
