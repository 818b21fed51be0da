"""What the lexical and the vector index share: passages, their eligibility, and folding them into artifacts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from retrieval.growable import Growable
from retrieval.ranking import Filter, Ranking
from retrieval.timeline import Event, Timeline
from schemas.families import Channel

Passages = TypeVar("Passages")
NO_FILTER = Filter()


class View(NamedTuple):
    """The passages that one channel sees at one sequence number."""

    live: NDArray[np.bool_]
    size: int
    complete: bool
    """False if some eligible head has no passages in the index."""


class PassageIndex(ABC, Generic[Passages]):
    """One family of one scope, as one type of channel searches it."""

    def __init__(self) -> None:
        self.timeline = Timeline()
        self._documents = Growable(np.int32)
        self._parts = Growable(np.int16)
        self._views: dict[Channel, tuple[int, View]] = {}

    @property
    def nbytes(self) -> int:
        return self.timeline.nbytes + self._documents.nbytes + self._parts.nbytes + 2 * len(self._parts)

    def extend(
        self, events: Sequence[Event], passage_counts: NDArray[np.integer], passages: Passages
    ) -> None:
        """Add events, of which each brings its count of the passages, in order."""
        documents = self.timeline.record(events)
        firsts = np.cumsum(passage_counts) - passage_counts
        self._documents.extend(np.repeat(documents, passage_counts))
        self._parts.extend(np.arange(passage_counts.sum()) - np.repeat(firsts, passage_counts))
        self._add(passages)
        self._views.clear()

    @abstractmethod
    def _add(self, passages: Passages) -> None: ...

    def view(self, channel: Channel, seq: int, wanted: Filter = NO_FILTER) -> View:
        if wanted == NO_FILTER and (known := self._views.get(channel)) and known[0] == seq:
            return known[1]
        eligible = self.timeline.eligible(seq, wanted)
        live = eligible[self._documents.values]
        complete = np.count_nonzero(live & (self._parts.values == 0)) == np.count_nonzero(eligible)
        if channel.sees != "all":
            live &= (self._parts.values == 0) == (channel.sees == "heading")
        view = View(live, int(np.count_nonzero(live)), bool(complete))
        if wanted == NO_FILTER:
            self._views[channel] = seq, view
        return view

    def fold(self, admitted: NDArray[np.intp], scores: NDArray[Any], depth: int) -> Ranking:
        """The best `depth` artifacts among the admitted passages, each at its best passage."""
        reach = depth
        while True:
            ranking = self._fold_leaders(admitted, scores, reach, depth)
            if len(ranking.ranks) == depth or reach >= len(admitted):
                return ranking
            reach *= 4

    def _fold_leaders(
        self, passages: NDArray[np.intp], scores: NDArray[Any], reach: int, depth: int
    ) -> Ranking:
        if len(passages) > reach:
            # Everything that ties with the last leader stays, since ids decide among equals.
            partitioned = scores.copy()
            partitioned.partition(-reach)
            leading = (scores >= partitioned[-reach]).nonzero()
            passages, scores = passages[leading], scores[leading]
        documents = self._documents.values[passages].tolist()
        ids = [self.timeline.artifact_ids[document] for document in documents]
        ordered = sorted(
            zip((-scores).tolist(), ids, self._parts.values[passages].tolist(), documents, strict=True)
        )
        best: dict[int, tuple[str, int, float, int, int]] = {}
        revisions = self.timeline.revisions
        for rank, (negated_score, artifact_id, part, document) in enumerate(ordered, 1):
            if document not in best:
                best[document] = artifact_id, revisions[document], -negated_score, rank, part
                if len(best) == depth:
                    break
        return Ranking(*zip(*best.values(), strict=True))
