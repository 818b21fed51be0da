"""Folding a scope's log into an index."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.concurrency.cache import Reserve
from cluster.failpoints import failpoint
from cluster.store import BEGINNING, Cursor, ScopeLog, StartAgain
from cluster.store.entries import sliced
from cluster.store.erasures import last_wipe
from cluster.store.scope_log import WORKING_BYTES
from retrieval.index.passage_index import PassageIndex
from retrieval.index.timeline import ERASED, NO_CONTEXT, Events
from schemas.errors import ScopefuseError, scope_not_found
from schemas.fields import tag_key
from schemas.storage.records import ACTIVE
from schemas.storage.tables import PASSAGES_ENTRY

Index = TypeVar("Index", bound=PassageIndex[Any])

FILTER_COLUMNS = ("state", "kind", "tags", "context")
INDEXED_BYTES = 2**19  # at once: splitting tokens takes up to thirty times as much, and some of it the GIL


class IndexKey(NamedTuple):
    """What one index is built from."""

    scope_id: str
    incarnation: str
    family: str
    producer: str
    """The analyzer version, or the model's id."""
    width: int | None = 0
    """Of the vectors. None for a scope that is not searched with any yet, whatever a job has prepared."""
    in_hindsight: bool = False
    """As if what jobs made had been there from the start, to try a prepared model on past searches."""


class VectorTableRef(NamedTuple):
    """A huge scope's newest vector table, as one index sees it."""

    seq: int = 0
    name: str | None = None
    """None if it holds nothing for the index."""
    rows: int = 0


@dataclass(frozen=True)
class IndexType(Generic[Index]):
    """Which columns of the log a lexical or a vector index is made from, and how."""

    producer_column: str
    passages_column: str
    new_index: Callable[[IndexKey], Index]
    decode: Callable[[pa.Array], Any]
    attach_table: Callable[[Index, IndexKey, VectorTableRef], None] = lambda *_: None


def are_keys_only(rows: pa.Table) -> bool:
    """Then the other columns were too large for one read, and `extend` blocks to get them."""
    return "state" not in rows.column_names


@dataclass(frozen=True)
class IndexLoader(Generic[Index]):
    """Its methods block."""

    index_type: IndexType[Index]
    key: IndexKey
    log: ScopeLog
    vector_table: VectorTableRef
    """The passages that it holds are left out of the index."""

    def read(self, cursor: Cursor, seq: int, keys_only: bool) -> tuple[pa.Table, Cursor]:
        """The family's rows past the cursor, up to that sequence number at least."""
        large_columns = [] if keys_only else [*FILTER_COLUMNS, *self._passage_columns]
        rows, end, _ = changes = self.log.changes(cursor, ["revision"], large_columns)
        if end.seqs[self.key.scope_id] < seq:
            raise ScopefuseError("internal_error", f"the shard does not hold the scope's write number {seq}")
        if (wiped_at := last_wipe(rows)) > seq:
            raise scope_not_found(self.key.scope_id)
        if cursor is not BEGINNING and changes.voids_earlier_rows:
            raise StartAgain
        wanted = pc.and_(pc.equal(rows["family"], self.key.family), pc.greater(rows["seq"], wiped_at))
        # In most loads only the scope's own entry is unwanted. It comes first, and a slice copies nothing.
        first = len(rows) - pc.sum(wanted).as_py()
        is_suffix = pc.all(wanted.slice(first), min_count=0).as_py()
        return rows.slice(first) if is_suffix else rows.filter(wanted), end

    def build(self, seq: int, reserve: Reserve, cursor: Cursor) -> tuple[Index, Cursor]:
        """An index that can answer for that sequence number and later ones."""
        rows, end = self.read(cursor, seq, bool(self.vector_table.name))
        index = self.index_type.new_index(self.key)
        self.extend(index, _without_history(rows, seq), reserve)
        if self.vector_table.name:
            self.index_type.attach_table(index, self.key, self.vector_table)
        return index, end

    def extend(self, index: Index, rows: pa.Table, reserve: Reserve) -> None:
        failpoint("index.before_extend")
        table, bytes_before = self.vector_table, index.nbytes
        in_table = int(rows["seq"].to_numpy().searchsorted(table.seq, "right")) if table.name else 0
        reserve(working := WORKING_BYTES if are_keys_only(rows) else 0)
        for part, more in ((rows.slice(0, in_table), ()), (rows.slice(in_table), self._passage_columns)):
            for piece in self.log.pieces(part, [*FILTER_COLUMNS, *more]) if are_keys_only(rows) else [part]:
                for some in sliced(piece, INDEXED_BYTES, _bytes_to_parse):
                    reserve(working + 2 * (index.nbytes - bytes_before))  # an array is copied to grow
                    self._add(index, some)

    @property
    def _passage_columns(self) -> tuple[str, str]:
        return self.index_type.producer_column, self.index_type.passages_column

    def _add(self, index: Index, rows: pa.Table) -> None:
        producer_column, passages_column = self._passage_columns
        counts, passages = np.zeros(len(rows), np.int64), pa.array([], pa.large_string())
        if producer_column in rows.column_names and self.key.width is not None:
            ours = pc.equal(rows[producer_column], self.key.producer).fill_null(False).to_numpy()
            lists = rows[passages_column]
            lists = (lists if ours.all() else lists.filter(ours)).combine_chunks()
            counts[ours], passages = lists.value_lengths().to_numpy(), lists.flatten()
        index.extend(_events(rows, self.key.in_hindsight), counts, self.index_type.decode(passages))


def _bytes_to_parse(rows: pa.Table) -> int:
    """Vectors are only copied."""
    return sum(rows[name].nbytes for name in rows.column_names if name != "vectors")


def _events(rows: pa.Table, in_hindsight: bool) -> Events:
    seqs, eligible = rows["seq"], pc.equal(rows["state"], ACTIVE)
    if eligible.null_count:
        eligible = pc.if_else(rows["revision"].is_null(), False, eligible)  # an erasure
        seqs = pc.if_else(eligible.is_null(), 0, seqs) if in_hindsight else seqs
    tag_keys: list[Any] = [()] * len(rows)
    if len(pc.list_flatten(rows["tags"])):
        tag_keys = [list(map(tag_key, tags or ())) for tags in rows["tags"].to_pylist()]
    columns = seqs, rows["artifact_id"], rows["revision"].fill_null(ERASED), eligible, rows["kind"]
    seqs, ids, revisions, eligible, kinds = (column.to_pylist() for column in columns)
    return Events(
        seqs, ids, revisions, eligible, kinds, tag_keys, rows["context"].fill_null(NO_CONTEXT).to_pylist()
    )


def _without_history(rows: pa.Table, seq: int) -> pa.Table:
    """Drop the rows of revisions that had been replaced by `seq`."""
    if (pc.max(rows["revision"]).as_py() or 1) == 1:
        return rows
    ids, revisions = rows["artifact_id"].to_pylist(), rows["revision"].to_pylist()
    pinned = rows["seq"].to_numpy().searchsorted(seq, "right")
    is_write = pc.not_equal(rows["entry"], PASSAGES_ENTRY).to_numpy().tolist()
    heads = dict(itertools.compress(zip(ids[:pinned], revisions, strict=False), is_write))
    needed = [
        revision in (None, heads.get(id_)) for id_, revision in zip(ids[:pinned], revisions, strict=False)
    ]
    return rows if all(needed) else rows.filter(needed + [True] * (len(rows) - pinned))
