"""Keeping per-scope indexes warm, and bringing them up to a search's sequence number."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.cache import Cache
from cluster.store import START, Position, Store
from retrieval.index import PassageIndex
from retrieval.timeline import Event, Timeline
from schemas.errors import ScopefuseError
from schemas.fields import tag_key
from schemas.records import ACTIVE

Index = TypeVar("Index", bound=PassageIndex[Any])

HISTORY_ALLOWANCE = 1000  # spans
EVENT_COLUMNS = ("family", "artifact_id", "revision", "state", "kind", "tags", "context")


class Source(NamedTuple):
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


@dataclass(frozen=True)
class Layout(Generic[Index]):
    """Where a type of index finds its passages in a shard."""

    maker_column: str
    passages_column: str
    new_index: Callable[[Source], Index]
    decode: Callable[[pa.Array], Any]


@dataclass
class _Warm(Generic[Index]):
    index: Index | None = None
    first_seq: int = 0
    last_seq: int = 0
    position: Position = START
    closed_when_built: int = 0
    loading: asyncio.Lock = field(default_factory=asyncio.Lock)

    def covering(self, seq: int) -> Index | None:
        return self.index if self.first_seq <= seq <= self.last_seq else None

    def is_mostly_history(self, timeline: Timeline) -> bool:
        """Counted from the last build, which cannot drop every closed span."""
        return timeline.closed_spans > 2 * self.closed_when_built + timeline.open_spans + HISTORY_ALLOWANCE


class WarmIndexes(Generic[Index]):
    """Used from one event loop, which alone changes an index once it can be searched."""

    def __init__(self, store: Store, layout: Layout[Index], max_bytes: int) -> None:
        self._store = store
        self._layout = layout
        self.cache: Cache[_Warm[Index]] = Cache(max_bytes)

    def ready(self, source: Source, seq: int) -> Index | None:
        return self.cache.get(source, _Warm).covering(seq)

    async def load(self, source: Source, seq: int) -> Index:
        warm = self.cache.get(source, _Warm)
        async with warm.loading:
            if (index := warm.covering(seq)) is not None:
                return index
            if warm.index is None or seq < warm.first_seq or warm.is_mostly_history(warm.index.timeline):
                index, warm.last_seq, warm.position = await asyncio.to_thread(self._build, source, seq)
                warm.index, warm.first_seq, warm.closed_when_built = index, seq, index.timeline.closed_spans
            else:
                index = warm.index
                rows, last_seq, position = await asyncio.to_thread(
                    self._read, source, seq, warm.position, warm.last_seq
                )
                warm.index = None  # a half-extended index must not be searched
                self._extend(index, source, rows)
                warm.index, warm.last_seq, warm.position = index, last_seq, position
            self.cache.put(source, warm, index.nbytes)
            return index

    def _build(self, source: Source, seq: int) -> tuple[Index, int, Position]:
        rows, last_seq, position = self._read(source, seq, START, 0)
        index = self._layout.new_index(source)
        self._extend(index, source, _without_history(rows, seq))
        return index, last_seq, position

    def _read(
        self, source: Source, seq: int, after: Position, after_seq: int
    ) -> tuple[pa.Table, int, Position]:
        shard = self._store.shard_of(source.scope_id)
        snapshot = shard.latest()
        columns = (*EVENT_COLUMNS, self._layout.maker_column, self._layout.passages_column)
        rows = shard.read(snapshot, source.scope_id, columns, after, after_seq)
        if rows is None or (last_seq := rows["seq"][-1].as_py()) < seq:
            raise ScopefuseError("internal_error", f"the shard does not hold the scope's write number {seq}")
        return rows.filter(pc.equal(rows["family"], source.family)), last_seq, Position.of(snapshot)

    def _extend(self, index: Index, source: Source, rows: pa.Table) -> None:
        if not len(rows):
            return
        columns = (rows[name].to_pylist() for name in ("seq", *EVENT_COLUMNS[1:]))
        events = [
            Event(seq, id_, revision, state == ACTIVE, kind, tags and list(map(tag_key, tags)), context)
            if state
            else Event(0 if source.in_hindsight else seq, id_, revision, None, None, [], "")
            for seq, id_, revision, state, kind, tags, context in zip(*columns, strict=True)
        ]
        ours = pc.fill_null(pc.equal(rows[self._layout.maker_column], source.maker), False)
        ours = pc.and_(ours, source.width is not None)
        passages = rows[self._layout.passages_column].filter(ours).combine_chunks()
        counts = np.zeros(len(rows), np.int64)
        counts[ours.to_numpy()] = passages.value_lengths().to_numpy()
        index.extend(events, counts, self._layout.decode(passages.flatten()))


def _without_history(rows: pa.Table, seq: int) -> pa.Table:
    """Drop the rows of revisions that had been replaced by `seq`."""
    keys = list(zip(rows["artifact_id"].to_pylist(), rows["revision"].to_pylist(), strict=True))
    written = pc.and_(pc.less_equal(rows["seq"], seq), pc.is_valid(rows["state"]))
    heads = dict(itertools.compress(keys, written.to_numpy().tolist()))
    needed = [revision >= heads.get(artifact_id, 0) for artifact_id, revision in keys]
    return rows if all(needed) else rows.filter(needed)
