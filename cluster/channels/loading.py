"""Folding a scope's log into an index."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.channels.events import events_in, in_other_scripts
from cluster.concurrency.cache import Reserve
from cluster.failpoints import failpoint
from cluster.store import BEGINNING, Cursor, ScopeLog
from cluster.store.entries import bodies, equal_to, sliced
from cluster.store.erasures import last_wipe
from cluster.store.format_1 import with_memory_facts
from cluster.store.handover import HandedRows, rows_after
from cluster.store.scope_log import WORKING_BYTES
from cluster.store.tombstones import with_erased_ids
from retrieval.filters.fields import FieldColumns
from retrieval.index.passage_index import PassageIndex
from retrieval.index.timeline import NO_SPAN
from schemas.api.where import FieldPath
from schemas.errors import ScopefuseError, scope_not_found
from schemas.storage.records import ACTIVE, Artifact
from schemas.storage.tables import PASSAGES_ENTRY

Index = TypeVar("Index", bound=PassageIndex[Any])

INDEXED_BYTES = 2**19  # at once: splitting tokens takes up to thirty times as much, and some of it the GIL
NO_PASSAGES = pa.array([], pa.large_string())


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
    is_latin_only: Callable[[IndexKey], bool] = lambda _: False
    """Whether the producer has no vote on records in other scripts, which are then told by their bodies."""


def are_keys_only(rows: pa.Table) -> bool:
    """Then the other columns were too large for one read, and `extend` blocks to get them."""
    return "context" not in rows.column_names


@dataclass(frozen=True)
class IndexLoader(Generic[Index]):
    """Its methods block."""

    index_type: IndexType[Index]
    key: IndexKey
    log: ScopeLog
    vector_table: VectorTableRef
    """The passages that it holds are left out of the index."""
    fields: frozenset[FieldPath]
    """Those that the index has columns of. They are read from the rows' bodies."""

    def read(
        self, cursor: Cursor, seq: int, keys_only: bool, held_ids: Iterable[str] = ()
    ) -> tuple[pa.Table, Cursor]:
        """The family's rows past the cursor, up to that sequence number at least, for an index of these ids."""
        large_columns = [] if keys_only else [*self._fact_columns, *self._passage_columns]
        rows, end, _ = self.log.changes(cursor, ["revision", "state"], large_columns)
        if end.seqs[self.key.scope_id] < seq:
            raise ScopefuseError("internal_error", f"the shard does not hold the scope's write number {seq}")
        if (wiped_at := last_wipe(rows)) > seq:
            raise scope_not_found(self.key.scope_id)
        if cursor is not BEGINNING:
            rows = with_erased_ids(rows, lambda family: held_ids if family == self.key.family else ())
        return self._of_the_family(self._completed(rows), wiped_at), end

    def take(self, cursor: Cursor, handed: Sequence[HandedRows]) -> tuple[pa.Table, Cursor] | None:
        """Like `read`, if these rows are the next.

        The cursor's positions stay, so a later read meets the rows again, and knows them by their numbers.
        """
        columns = ["seq", "family", "artifact_id", "entry", "revision", "state", *self._fact_columns]
        after_seq = cursor.seqs.get(self.key.scope_id, 0)
        if (rows := rows_after(after_seq, handed, [*columns, *self._passage_columns])) is None:
            return None
        return self._of_the_family(rows), cursor._replace(seqs={self.key.scope_id: handed[-1].seq})

    def _of_the_family(self, rows: pa.Table, after_seq: int = 0) -> pa.Table:
        wanted = equal_to(rows["family"], self.key.family) & (rows["seq"].to_numpy() > after_seq)
        # In most loads only the scope's own entry is unwanted. It comes first, and a slice copies nothing.
        first = len(rows) - np.count_nonzero(wanted)
        return rows.slice(first) if wanted[first:].all() else rows.filter(wanted)

    def build(
        self, seq: int, handed: Sequence[HandedRows], reserve: Reserve, cursor: Cursor
    ) -> tuple[Index, Cursor]:
        """An index that can answer for that sequence number and later ones."""
        keys_only = bool(self.vector_table.name)
        rows, end = (not keys_only and self.take(cursor, handed)) or self.read(cursor, seq, keys_only)
        index = self.index_type.new_index(self.key)
        index.timeline.fields = FieldColumns(self.fields)
        self.extend(index, _without_history(rows, seq), reserve)
        if self.vector_table.name:
            self.index_type.attach_table(index, self.key, self.vector_table)
        return index, end

    def extend(self, index: Index, rows: pa.Table, reserve: Reserve) -> None:
        failpoint("index.before_extend")
        table, bytes_before = self.vector_table, index.nbytes
        in_table = int(rows["seq"].to_numpy().searchsorted(table.seq, "right")) if table.name else 0
        unparsed = ["vectors"] if self.fields else ["vectors", "body"]
        reserve(working := WORKING_BYTES if are_keys_only(rows) else 0)
        for part, more in ((rows.slice(0, in_table), ()), (rows.slice(in_table), self._passage_columns)):
            for piece in self._pieces(part, [*self._fact_columns, *more]) if are_keys_only(rows) else [part]:
                for some in sliced(piece, INDEXED_BYTES, unparsed):
                    reserve(working + 2 * (index.nbytes - bytes_before))  # an array is copied to grow
                    self._add(index, some)

    def read_fields(self, index: Index) -> FieldColumns:
        """Their columns, for an index that lacks them. It must not be extended meanwhile."""
        keys = self.log.changes(BEGINNING, ["revision", "state"]).rows
        keys = keys.filter((pc.field("family") == self.key.family) & (pc.field("state") == ACTIVE))
        spans = index.timeline.spans_begun_by(keys["artifact_id"].to_pylist(), keys["seq"].to_numpy())
        keys, fields = (
            keys.append_column("span", pa.array(spans)).filter(spans != NO_SPAN),
            FieldColumns(self.fields),
        )
        for piece in self._pieces(keys, ["body"]):
            for rows in sliced(piece, INDEXED_BYTES):
                fields.add(rows["span"].to_pylist(), list(map(Artifact.decode, bodies(rows))))
        return fields

    def _pieces(self, keys: pa.Table, columns: list[str]) -> Iterator[pa.Table]:
        return map(self._completed, self.log.pieces(keys, columns))

    def _completed(self, rows: pa.Table) -> pa.Table:
        needs_history = ("created",) in self.fields and "body" in rows.column_names
        return with_memory_facts(self.log, rows) if needs_history else rows

    @property
    def _fact_columns(self) -> list[str]:
        return ["context", "body"] if self.fields or self.index_type.is_latin_only(self.key) else ["context"]

    @property
    def _passage_columns(self) -> tuple[str, str]:
        return self.index_type.producer_column, self.index_type.passages_column

    def _add(self, index: Index, table: pa.Table) -> None:
        producer_column, passages_column = self._passage_columns
        rows = pa.concat_batches(batches) if (batches := table.to_batches())[1:] else batches[0]
        counts, passages = np.zeros(len(rows), np.int64), NO_PASSAGES
        if producer_column in table.column_names and self.key.width is not None:
            ours = equal_to(rows[producer_column], self.key.producer)
            lists = rows[passages_column] if ours.all() else rows[passages_column].filter(ours)
            counts[ours], passages = lists.value_lengths().to_numpy(), lists.flatten()
        events = events_in(rows, self.key.in_hindsight, bool(self.fields))
        uncovered = in_other_scripts(rows, events) if self.index_type.is_latin_only(self.key) else ()
        index.extend(events, counts, self.index_type.decode(passages), uncovered)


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
