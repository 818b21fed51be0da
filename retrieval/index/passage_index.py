"""What the lexical and the vector index share: passages, and which of them a search sees."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from retrieval.index.growable import Growable
from retrieval.index.timeline import NO_SPAN, Events, Timeline
from retrieval.index.views import NO_PASSAGE, IndexView
from retrieval.kernels import Bools, Ints, Longs, Out, Shorts, kernel
from schemas.api.where import Condition
from schemas.families import Channel

Passages = TypeVar("Passages")
MANY_PASSAGES = 20_000
PYTHON_BYTES = 16 * 2**10  # measured: the objects around the arrays
KEPT_VIEWS = 2  # of a channel: searches that were pinned before a write run beside those after it


class Passing(NamedTuple):
    documents: Bools
    passages: Bools


class PassageIndex(ABC, Generic[Passages]):
    """One family of one scope, as one type of channel searches it. Threads may search it at once, but not change it."""

    def __init__(self) -> None:
        self.timeline = Timeline()
        self.first_passages = Growable(np.int32)  # each document's; the others follow it
        self.documents = Growable(np.int32)  # each passage's document
        self.parts = Growable(np.int16)  # each passage's position in its document
        self.token_counts: Growable | None = None  # each passage's length, in an index of tokens
        self.arrivals = Growable(np.int64)
        """The sequence number that brought each passage, which for a job's may be long after the revision."""
        self.uncovered = Growable(np.int32)
        """The documents on which the index's model has no vote."""
        self.deriving = threading.RLock()
        """Held while a search leaves something in the index for later ones."""
        self._views: dict[Channel, dict[tuple[int, int], IndexView]] = {}

    @property
    def nbytes(self) -> int:
        parts = self.timeline, self.first_passages, self.documents, self.parts, self.arrivals, self.uncovered
        return sum([part.nbytes for part in parts]) + self.view_bytes + PYTHON_BYTES

    @property
    def view_bytes(self) -> int:
        """What searches have left in it."""
        return sum([view.nbytes for views in list(self._views.values()) for view in views.values()])

    @property
    def is_large(self) -> bool:
        """Whether a search would hold up an event loop."""
        return len(self.parts.values) >= MANY_PASSAGES

    def holding(self, tokens: Sequence[str], view: IndexView) -> Bools:
        """Whether each document is known to hold one of the tokens."""
        return np.zeros(len(self.timeline), np.bool_)

    def extend(
        self, events: Events, passage_counts: Longs, passages: Passages, uncovered: Sequence[int] = ()
    ) -> None:
        """Adds events, each with its count of the passages, in order. A document keeps the first that it gets."""
        owners = self.timeline.record(events)
        if len(uncovered):
            self.uncovered.extend(owners[list(uncovered)])  # given as positions among the events
        firsts = self.first_passages.resize(len(self.timeline), NO_PASSAGE)
        taken, documents, parts, arrivals = _adopt(
            owners, passage_counts, events.seqs, firsts, len(self.parts)
        )
        self.documents.extend(documents)
        self.parts.extend(parts)
        self.arrivals.extend(arrivals)
        self._add(passages if len(parts) == len(taken) else self._select(passages, taken))
        self._views = {}

    @abstractmethod
    def _select(self, passages: Passages, wanted: Bools) -> Passages: ...

    @abstractmethod
    def _add(self, passages: Passages) -> None: ...

    def view(self, channel: Channel, seq: int, clock: int = 0) -> IndexView:
        """The last ones are kept until the next write."""
        subject = seq, self.timeline.expired_by(clock)
        if (view := self._views.get(channel, {}).get(subject)) is None:
            with self.deriving:
                known = self._views.get(channel, {})
                view = known.get(subject) or IndexView(self, channel, self.timeline.spans_at(seq, clock), seq)
                self._views[channel] = dict([*known.items(), (subject, view)][-KEPT_VIEWS:])
        return view

    def passing(self, view: IndexView, where: Condition | None) -> Passing:
        """What a search may return. A filter changes no statistic, so it changes no view."""
        if where is None:
            return Passing(view.eligible, view.live)
        # One more row, at NO_SPAN, which fails.
        spans = self.timeline.fields.passing(where, self.timeline.span_count + 1)
        spans[NO_SPAN] = False
        documents = spans.take(view.spans)
        return Passing(documents, view.live & documents.take(self.documents.values))


@kernel
def _adopt(
    owners: Ints, counts: Longs, seqs: Longs, firsts: Out[Ints], first: int
) -> tuple[Bools, Ints, Shorts, Longs]:
    """Which of the offered passages are taken; and the document, part and arrival of each of those."""
    offered = size = 0
    for count in counts:
        offered += count
    taken, documents = np.empty(offered, np.bool_), np.empty(offered, np.int32)
    parts, arrivals, offered = np.empty(offered, np.int16), np.empty(offered, np.int64), 0
    for event, document in enumerate(owners):
        is_taken = counts[event] > 0 and document >= 0 and firsts[document] < 0
        if is_taken:
            firsts[document] = first + size
        for part in range(counts[event]):
            taken[offered], documents[size], parts[size], arrivals[size] = (
                is_taken,
                document,
                part,
                seqs[event],
            )
            offered, size = offered + 1, size + is_taken
    return taken, documents[:size], parts[:size], arrivals[:size]
