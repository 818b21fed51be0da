"""Reading an index's rows from its scope's log."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.concurrency.cache import Reserve
from cluster.store import ADDRESS, START, Position, Shard
from cluster.store.erasures import has_nameless_erasure, last_wipe
from cluster.store.pieces import WORKING_BYTES, fits_one_read, in_pieces, sliced
from retrieval.index.passage_index import PassageIndex
from retrieval.index.timeline import ERASED, NO_CONTEXT, Events
from schemas.errors import ScopefuseError, scope_not_found
from schemas.fields import tag_key
from schemas.storage.records import ACTIVE
from schemas.storage.tables import PASSAGES_ENTRY

Index = TypeVar("Index", bound=PassageIndex[Any])

KEY_COLUMNS = ("family", "artifact_id", "revision")
FACT_COLUMNS = ("state", "kind", "tags", "context")
INDEXED_BYTES = 2**19  # at once: splitting tokens takes up to thirty times as much, and some of it the GIL


class IndexKey(NamedTuple):
    """What one index is built from."""

    scope_id: str
    incarnation: str
    family: str
    maker: str
    """The analyzer version, or the model's id."""
    width: int | None = 0
    """Of the vectors. None for a scope that is not searched with any yet, whatever a job has prepared."""
    in_hindsight: bool = False
    """As if what jobs made had been there from the start, to try a prepared model on past searches."""


class VectorTableRef(NamedTuple):
    """A scope's newest vector table, as one index sees it."""

    seq: int = 0
    name: str | None = None
    """None if it holds nothing for the index."""
    rows: int = 0


@dataclass(frozen=True)
class IndexType(Generic[Index]):
    """Where a type of index finds its passages in a shard."""

    maker_column: str
    passages_column: str
    new_index: Callable[[IndexKey], Index]
    decode: Callable[[pa.Array], Any]
    rely_on: Callable[[Index, IndexKey, VectorTableRef], None] = lambda *_: None


class News(NamedTuple):
    shard: Shard
    position: Position
    last_seq: int
    rows: pa.Table
    """Of the family. If they are many or large, only their keys."""
    voids_unknown_rows: bool

    def without_rows(self) -> "News":
        return self._replace(rows=None)


def read_news(
    index_type: IndexType[Any], key: IndexKey, seq: int, since: News | None, keys_only: bool, shard: Shard
) -> News:
    snapshot = shard.latest()
    after = since.position if since and since.shard is shard else START
    columns = [*KEY_COLUMNS, *FACT_COLUMNS, index_type.maker_column, index_type.passages_column]
    if keys_only or not fits_one_read(shard, snapshot, key.scope_id, after):
        columns = [*KEY_COLUMNS, ADDRESS]
    rows = shard.read(snapshot, key.scope_id, columns, after, since.last_seq if since else 0)
    if rows is None or (last_seq := rows["seq"][-1].as_py()) < seq:
        raise ScopefuseError("internal_error", f"the shard does not hold the scope's write number {seq}")
    if (wiped_at := last_wipe(rows)) > seq:
        raise scope_not_found(key.scope_id)
    voids = bool(wiped_at) or has_nameless_erasure(rows)
    wanted = pc.and_(pc.equal(rows["family"], key.family), pc.greater(rows["seq"], wiped_at))
    # Only a scope's own entry comes first in most loads, and a slice copies nothing.
    first = len(rows) - pc.sum(wanted).as_py()
    rows = rows.slice(first) if pc.all(wanted.slice(first), min_count=0).as_py() else rows.filter(wanted)
    return News(shard, Position.of(snapshot), last_seq, rows, voids)


def build(
    index_type: IndexType[Index],
    key: IndexKey,
    seq: int,
    vector_table: VectorTableRef,
    reserve: Reserve,
    shard: Shard,
) -> tuple[Index, News]:
    news = read_news(index_type, key, seq, None, bool(vector_table.name), shard)
    index = index_type.new_index(key)
    extend(
        index_type, index, key, news._replace(rows=_without_history(news.rows, seq)), vector_table, reserve
    )
    if vector_table.name:
        index_type.rely_on(index, key, vector_table)
    return index, news


def extend(
    index_type: IndexType[Index],
    index: Index,
    key: IndexKey,
    news: News,
    vector_table: VectorTableRef,
    reserve: Reserve,
) -> None:
    """Blocks if the news are only keys. The passages that the shortcut holds are left out."""
    stored = (
        int(news.rows["seq"].to_numpy().searchsorted(vector_table.seq, "right")) if vector_table.name else 0
    )
    before, are_keys = index.nbytes, ADDRESS in news.rows.column_names
    reserve(working := WORKING_BYTES if are_keys else 0)
    for part, more in (
        (news.rows.slice(0, stored), []),
        (news.rows.slice(stored), [index_type.maker_column, index_type.passages_column]),
    ):
        for piece in in_pieces(news.shard, part, [*FACT_COLUMNS, *more]) if are_keys else [part]:
            for rows in sliced(piece, INDEXED_BYTES, _bytes_to_parse):
                reserve(working + 2 * (index.nbytes - before))  # an array is copied to grow
                _add(index_type, index, key, rows)


def _bytes_to_parse(rows: pa.Table) -> int:
    """Vectors are only copied."""
    return sum(rows[name].nbytes for name in rows.column_names if name != "vectors")


def _add(index_type: IndexType[Index], index: Index, key: IndexKey, rows: pa.Table) -> None:
    counts, passages = np.zeros(len(rows), np.int64), pa.array([], pa.large_string())
    if index_type.maker_column in rows.column_names and key.width is not None:
        ours = pc.equal(rows[index_type.maker_column], key.maker).fill_null(False).to_numpy()
        lists = rows[index_type.passages_column]
        lists = (lists if ours.all() else lists.filter(ours)).combine_chunks()
        counts[ours], passages = lists.value_lengths().to_numpy(), lists.flatten()
    index.extend(_events(rows, key.in_hindsight), counts, index_type.decode(passages))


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
