"""What the lexical and the vector index share: passages, and which of them a search sees."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from retrieval.context.neighbours import Links, runs
from retrieval.index.growable import Growable
from retrieval.index.sizes import deep_bytes
from retrieval.index.timeline import NO_DOCUMENT, NO_SPAN, Events, Timeline
from retrieval.query import Window
from schemas.api.where import Condition
from schemas.families import Channel

Passages = TypeVar("Passages")
Derived = TypeVar("Derived")
MANY_PASSAGES = 20_000


class IndexView:
    """What one channel sees, as masks: `eligible` over documents, and `arrived`, `live` and `counted` over passages.

    A passage is live if its document is eligible, it had arrived by the sequence number, and the channel sees it.
    """

    def __init__(
        self, index: "PassageIndex[Any]", channel: Channel, spans: NDArray[np.int32], seq: int
    ) -> None:
        self.spans = spans
        """Each document's in the timeline, or NO_SPAN."""
        self.eligible: NDArray[np.bool_] = spans != NO_SPAN
        eligible = self.eligible
        self.arrived: NDArray[np.bool_] = index.arrivals.values <= seq
        self.live: NDArray[np.bool_] = eligible.take(index.documents.values) & self.arrived
        is_main = index.parts.values == 0
        self.complete = bool(np.count_nonzero(self.live & is_main) == np.count_nonzero(eligible))
        """False if some eligible head has no passages in the index."""
        self.all_have_scores = self.complete
        self.has_uncovered = bool(index.uncovered) and bool(eligible[index.uncovered.values].any())
        """Whether some eligible head is in a script that the index's model does not cover."""
        if self.has_uncovered:
            is_covered = np.ones(len(eligible), np.bool_)
            is_covered[index.uncovered.values] = self.all_have_scores = False
            self.arrived &= is_covered.take(index.documents.values)
            self.live &= self.arrived
        if channel.sees in ("heading", "detail"):
            self.live &= is_main == (channel.sees == "heading")
        self.counted = self.live & is_main if channel.sees == "layers" else self.live
        """The passages that make the statistics. Layers only restate the main one."""
        self.size = int(np.count_nonzero(self.counted))
        self.sees_all_passages = bool(self.live.all())
        self.has_layers = self.size < np.count_nonzero(self.live)
        self._derived: dict[Hashable, Any] = {}
        self._on_growth = index.timeline.on_growth
        self.nbytes = spans.nbytes + eligible.nbytes + 3 * self.live.nbytes

    def derived(self, name: Hashable, compute: Callable[[], Derived]) -> Derived:
        """Caches a value for all searches of this view."""
        if name not in self._derived:
            self._derived[name] = compute()
            self.nbytes += deep_bytes(self._derived[name])
            self._on_growth()
        value: Derived = self._derived[name]
        return value


class Passing(NamedTuple):
    documents: NDArray[np.bool_]
    passages: NDArray[np.bool_]


class PassageIndex(ABC, Generic[Passages]):
    """One family of one scope, as one type of channel searches it."""

    def __init__(self) -> None:
        self.timeline = Timeline()
        self.documents = Growable(np.int32)  # each passage's document
        self.parts = Growable(np.int16)  # each passage's position in its document
        self.token_counts: Growable | None = None  # each passage's length, in an index of tokens
        self.arrivals = Growable(np.int64)
        """The sequence number that brought each passage, which for a job's may be long after the revision."""
        self.uncovered = Growable(np.int32)
        """The documents on which the index's model has no vote."""
        self.is_in_a_thread: Callable[[], bool] = lambda: False
        """Whether a worker thread is changing or searching the index."""
        self._views: dict[Channel, tuple[tuple[int, int], IndexView]] = {}

    @property
    def nbytes(self) -> int:
        arrays = self.documents.nbytes + self.parts.nbytes + self.arrivals.nbytes + self.uncovered.nbytes
        return self.timeline.nbytes + arrays + sum(view.nbytes for _, view in list(self._views.values()))

    @property
    def is_large(self) -> bool:
        return len(self.parts.values) >= MANY_PASSAGES

    @property
    def needs_thread(self) -> bool:
        """Whether a search would hold up the event loop, or has to wait for a thread."""
        return self.is_large or self.is_in_a_thread()

    def passages_of(self, documents: NDArray[np.intp]) -> NDArray[np.intp]:
        wanted = np.zeros(len(self.timeline.artifact_ids), np.bool_)
        wanted[documents] = True
        return wanted.take(self.documents.values).nonzero()[0]

    def holding(self, tokens: Sequence[str]) -> NDArray[np.bool_]:
        """Whether each document is known to hold one of the tokens."""
        return np.zeros(len(self.timeline.artifact_ids), np.bool_)

    def extend(
        self,
        events: Events,
        passage_counts: NDArray[np.integer],
        passages: Passages,
        uncovered: Sequence[int] = (),
    ) -> None:
        """Adds events, each with its count of the passages, in order. A document keeps the first that it gets."""
        documents = np.array(self.timeline.record(events), np.int32)
        self.uncovered.extend(documents[list(uncovered)])  # given as positions among the events
        taken = self._first_to_bring_passages(documents, passage_counts)
        counts = passage_counts * taken
        self.documents.extend(np.repeat(documents, counts))
        self.parts.extend(runs(np.zeros_like(counts), counts))
        self.arrivals.extend(np.repeat(events.seqs, counts))
        if not np.array_equal(counts, passage_counts):
            passages = self._select(passages, np.repeat(taken, passage_counts))
        self._add(passages)
        self._views.clear()

    def _first_to_bring_passages(
        self, documents: NDArray[np.int32], counts: NDArray[np.integer]
    ) -> NDArray[np.bool_]:
        served = np.zeros(len(self.timeline.artifact_ids) + 1, np.bool_)
        served[self.documents.values] = served[NO_DOCUMENT] = True
        offers = ((counts > 0) & ~served[documents]).nonzero()[0]
        taken = np.zeros(len(documents), np.bool_)
        taken[offers[np.unique(documents[offers], return_index=True)[1]]] = True
        return taken

    @abstractmethod
    def _select(self, passages: Passages, wanted: NDArray[np.bool_]) -> Passages: ...

    @abstractmethod
    def _add(self, passages: Passages) -> None: ...

    def view(self, channel: Channel, seq: int, clock: int = 0) -> IndexView:
        """The last one is kept until the next write or expiry."""
        subject = seq, self.timeline.expired_by(clock)
        if (known := self._views.get(channel)) is None or known[0] != subject:
            view = IndexView(self, channel, self.timeline.spans_at(seq, clock), seq)
            known = self._views[channel] = subject, view
            self.timeline.on_growth()
        return known[1]

    def passing(self, view: IndexView, where: Condition | None) -> Passing:
        """What a search may return. A filter changes no statistic, so it changes no view."""
        if where is None:
            return Passing(view.eligible, view.live)
        # One more row, at NO_SPAN, which fails.
        spans = self.timeline.fields.passing(where, self.timeline.span_count + 1)
        spans[NO_SPAN] = False
        documents = spans.take(view.spans)
        return Passing(documents, view.live & documents.take(self.documents.values))

    def links(self, view: IndexView, window: Window) -> Links | None:
        """The links between neighbours, or None if no record has one."""

        def linked() -> Links | None:
            contexts = self.timeline.contexts()
            return Links(contexts, window, view.eligible, self.documents.values, view.arrived) or None

        return view.derived(("links", window), linked) if window else None
