"""What a channel sees of an index, as of one sequence number."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from retrieval.context.neighbours import Links
from retrieval.index.sizes import deep_bytes
from retrieval.index.timeline import NO_SPAN
from retrieval.kernels import Bools, Ints, Longs, Shorts, kernel
from retrieval.query import Window
from schemas.families import Channel

if TYPE_CHECKING:
    from retrieval.index.passage_index import PassageIndex

Derived = TypeVar("Derived")
NO_PASSAGE = -1


class Listing(NamedTuple):
    """Some documents, and their live passages."""

    documents: Ints
    passages: Longs
    sizes: Longs | None
    """How many each document has. None if that is one for all."""

    def best_of_each(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a column for each passage, one for each document. NaN where it has no passage."""
        if self.sizes is None:
            return values
        best = np.full((*values.shape[:-1], len(self.sizes)), np.nan, values.dtype)
        if (have_any := self.sizes > 0).any():
            starts = (self.sizes.cumsum() - self.sizes)[have_any]
            best[..., have_any] = np.maximum.reduceat(values, starts, axis=-1)
        return best


class IndexView:
    """Masks: `eligible` over documents, and `live` and `counted` over passages.

    A passage is live if its document is eligible, it had arrived by the sequence number, and the channel sees it.
    """

    def __init__(self, index: "PassageIndex[Any]", channel: Channel, spans: Ints, seq: int) -> None:
        self.spans = spans
        """Each document's in the timeline, or NO_SPAN."""
        self.eligible: Bools = spans != NO_SPAN
        self._contexts, self._lock, self._parts = index.timeline.contexts, index.deriving, index.parts.values
        self.mains, self.live, self.head_count, with_passages, uncovered = _seen(
            self.eligible,
            index.first_passages.values,
            index.arrivals.values,
            index.uncovered.values,
            self._parts,
            seq,
        )
        """`mains` has each eligible document's first passage, if that has arrived and has a vote."""
        self.complete = with_passages == self.head_count
        """False if some eligible head has no passages in the index."""
        self.has_uncovered = uncovered > 0
        """Whether some eligible head is in a script that the index's model does not cover."""
        if channel.sees in ("heading", "detail"):
            self.live &= (self._parts == 0) == (channel.sees == "heading")
        self.counted = self.live & (self._parts == 0) if channel.sees == "layers" else self.live
        """The passages that make the statistics. Layers only restate the main one."""
        self.size, self.live_count = (int(np.count_nonzero(mask)) for mask in (self.counted, self.live))
        self.has_layers = self.size < self.live_count
        self.is_one_each = channel.sees == "layers" and not self.has_layers
        self._derived: dict[Hashable, Any] = {}
        self.nbytes = 2 * spans.nbytes + self.eligible.nbytes + 2 * self.live.nbytes

    def derived(self, name: Hashable, compute: Callable[[], Derived]) -> Derived:
        """Caches a value for all searches of this view."""
        if name not in self._derived:
            with self._lock:
                if name not in self._derived:
                    self._derived[name] = compute()
                    self.nbytes += deep_bytes(self._derived[name])
        value: Derived = self._derived[name]
        return value

    def links(self, window: Window) -> Links | None:
        """The links between neighbours, or None if no record has one."""
        if not window:
            return None
        return self.derived(
            ("links", window),
            lambda: Links.of(self._contexts, window, self.eligible, self.mains, self._parts),
        )

    def listing(self, documents: Ints) -> Listing:
        passages, sizes, is_one_each = _listed(documents, self.mains, self._parts, self.live)
        return Listing(documents, passages, None if is_one_each else sizes)

    def all_heads(self) -> Listing:
        return self.derived("heads", lambda: self.listing(self.eligible.nonzero()[0].astype(np.int32)))


@kernel
def _seen(
    eligible: Bools, firsts: Ints, arrivals: Longs, uncovered: Ints, parts: Shorts, seq: int
) -> tuple[Ints, Bools, int, int, int]:
    """With the counts of the heads: all, those whose passages have arrived, and the uncovered."""
    mains, live = np.empty(len(eligible), np.int32), np.empty(len(parts), np.bool_)
    live[:] = False
    heads = arrived = without_a_vote = 0
    for document, first in enumerate(firsts):
        is_seen = eligible[document] and first != NO_PASSAGE and arrivals[np.uint32(first)] <= seq
        mains[document] = first if is_seen else NO_PASSAGE
        heads, arrived = heads + eligible[document], arrived + is_seen
    for document in uncovered:
        mains[document], without_a_vote = NO_PASSAGE, without_a_vote + eligible[document]
    for main in mains:
        if main != NO_PASSAGE:
            live[np.uint32(main)] = True
    for passage in range(1, len(parts)):
        if parts[passage]:
            live[passage] = live[passage - 1]
    return mains, live, heads, arrived, without_a_vote


@kernel
def _listed(documents: Ints, mains: Ints, parts: Shorts, live: Bools) -> tuple[Longs, Longs, bool]:
    sizes, total, is_one_each = np.empty(len(documents), np.int64), 0, True
    for at, document in enumerate(documents):
        main = mains[document]
        size, passage = 0, main
        while main != NO_PASSAGE and passage < len(parts) and (passage == main or parts[passage]):
            size, passage = size + live[passage], passage + 1
        sizes[at], total, is_one_each = size, total + size, is_one_each and size == 1
    passages, total = np.empty(total, np.int64), 0
    for at, document in enumerate(documents):
        passage, end = mains[document], total + sizes[at]
        while total < end:
            passages[total], total, passage = passage, total + live[passage], passage + 1
    return passages, sizes, is_one_each
