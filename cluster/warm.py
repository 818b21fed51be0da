"""Keeping per-scope indexes warm, and bringing them up to a search's sequence number."""

import asyncio
import contextvars
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.cache import Cache, in_loading_thread
from cluster.store import START, Position, Store
from cluster.store.erasures import erasures_among, has_nameless_erasure
from retrieval.index import PassageIndex
from retrieval.timeline import ERASED, Event, Timeline
from schemas.errors import ScopefuseError, scope_not_found
from schemas.fields import tag_key
from schemas.records import ACTIVE
from schemas.tables import PASSAGES_ENTRY

Index = TypeVar("Index", bound=PassageIndex[Any])

LARGEST_EXTENSION = 2000  # rows; more would hold up the event loop
HISTORY_ALLOWANCE = 1000  # spans
NO_CONTEXT = '{"time": "1970-01-01T00:00:00Z"}'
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


class _News(NamedTuple):
    rows: pa.Table
    last_seq: int
    position: Position
    voids_unknown_rows: bool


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
        self._loads: dict[tuple[Source, int], asyncio.Task[Index]] = {}
        self._locks: WeakKeyDictionary[Index, asyncio.Lock] = WeakKeyDictionary()

    def ready(self, source: Source, seq: int) -> Index | None:
        return self.cache.get(source, _Warm).covering(seq)

    def exclusive(self, index: Index) -> asyncio.Lock:
        """Held to change an index, or to search it in another thread."""
        return self._locks.setdefault(index, asyncio.Lock())

    def start_loading(self, source: Source, seq: int) -> asyncio.Task[Index]:
        """It goes on whether or not anyone still waits."""

        def ended(load: asyncio.Task[Index]) -> None:
            del self._loads[source, seq]
            if not load.cancelled():
                load.exception()  # whoever asks again meets it again

        if (source, seq) not in self._loads:
            self._loads[source, seq] = asyncio.create_task(
                self.load(source, seq), context=contextvars.Context()
            )
            self._loads[source, seq].add_done_callback(ended)
        return self._loads[source, seq]

    async def load(self, source: Source, seq: int) -> Index:
        warm = self.cache.get(source, _Warm)
        async with warm.loading:
            if (index := warm.covering(seq)) is not None:
                return index
            index, news = warm.index, None
            if index is not None and seq > warm.last_seq and not warm.is_mostly_history(index.timeline):
                news = await asyncio.to_thread(self._read, source, seq, warm.position, warm.last_seq)
            if index is None or news is None or len(news.rows) > LARGEST_EXTENSION or news.voids_unknown_rows:
                index, news = await in_loading_thread(self._build, source, seq)
                warm.first_seq, warm.closed_when_built = seq, index.timeline.closed_spans
            else:
                async with self.exclusive(index):
                    warm.index = None  # a half-extended index must not be searched
                    self._extend(index, source, news.rows)
            warm.index, warm.last_seq, warm.position = index, news.last_seq, news.position
            self.cache.put(source, warm, index.nbytes)
            return index

    def _build(self, source: Source, seq: int) -> tuple[Index, _News]:
        news = self._read(source, seq, START, 0)
        index = self._layout.new_index(source)
        self._extend(index, source, _without_history(news.rows, seq))
        return index, news

    def _read(self, source: Source, seq: int, after: Position, after_seq: int) -> _News:
        shard = self._store.shard_of(source.scope_id)
        snapshot = shard.latest()
        columns = (*EVENT_COLUMNS, self._layout.maker_column, self._layout.passages_column)
        rows = shard.read(snapshot, source.scope_id, columns, after, after_seq)
        if rows is None or (last_seq := rows["seq"][-1].as_py()) < seq:
            raise ScopefuseError("internal_error", f"the shard does not hold the scope's write number {seq}")
        voids = False
        if len(erasures := erasures_among(rows)):
            wiped_at = max(erasures.filter(pc.field("family") == "")["seq"].to_pylist(), default=0)
            if wiped_at > seq:
                raise scope_not_found(source.scope_id)
            rows, voids = (
                rows.filter(pc.field("seq") > wiped_at),
                bool(wiped_at) or has_nameless_erasure(erasures),
            )
        return _News(
            rows.filter(pc.equal(rows["family"], source.family)), last_seq, Position.of(snapshot), voids
        )

    def _extend(self, index: Index, source: Source, rows: pa.Table) -> None:
        if not len(rows):
            return
        columns = (rows[name].to_pylist() for name in ("seq", *EVENT_COLUMNS[1:]))
        events = [
            Event(seq, id_, revision, state == ACTIVE, kind, tags and list(map(tag_key, tags)), context)
            if state
            else Event(seq, id_, ERASED, False, None, [], NO_CONTEXT)
            if revision is None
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
    ids, revisions = rows["artifact_id"].to_pylist(), rows["revision"].to_pylist()
    pinned = rows["seq"].to_numpy().searchsorted(seq, "right")
    is_write = pc.not_equal(rows["entry"], PASSAGES_ENTRY).to_numpy().tolist()
    heads = dict(itertools.compress(zip(ids[:pinned], revisions, strict=False), is_write))
    needed = [
        revision in (None, heads.get(id_)) for id_, revision in zip(ids[:pinned], revisions, strict=False)
    ]
    return rows if all(needed) else rows.filter(needed + [True] * (len(rows) - pinned))
