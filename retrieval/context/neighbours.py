"""Who stands beside whom in the threads, and how much a neighbour's tokens and scores count towards a record's own."""

from typing import NamedTuple

import numpy as np

from retrieval.context.contexts import Contexts
from retrieval.kernels import Bools, Floats, Ints, Longs, Shorts, Table, kernel
from retrieval.query import Window

FARTHEST = 4  # neighbour, either way
NOBODY = -1


class Links(NamedTuple):
    """A record's main passage lends to every passage of its neighbours.

    The threads lie one after another in a row of *places*, with FARTHEST empty ones around each.
    """

    places: Ints
    """Each passage's, if it is the main one of an eligible record in a thread, or else NOBODY."""
    occupants: Ints
    """Each place's main passage, or NOBODY."""
    parts: Shorts
    offsets: Longs
    """Of the lender's place from the receiver's."""
    weights: Floats
    thread_edges: Ints
    """Among the places."""

    @classmethod
    def of(
        cls, contexts: Contexts, window: Window, eligible: Bools, mains: Ints, parts: Shorts
    ) -> "Links | None":
        """None if no record has a neighbour. `mains` has each document's main passage, or NOBODY."""
        offsets, weights = (
            np.array([link[0] for link in window]),
            np.array([link[1] for link in window], float),
        )
        order, threads = contexts.in_thread_order(), contexts.threads.values
        places, occupants, edges, has_any = _lay_out(
            order, threads, contexts.thread_count, eligible, mains, len(parts), offsets
        )
        return cls(places, occupants, parts, offsets, weights, edges) if has_any else None

    @property
    def nbytes(self) -> int:
        return self.places.nbytes + self.occupants.nbytes + self.thread_edges.nbytes

    def around(self, passages: Longs, offsets: Longs) -> Longs:
        """For each passage, a row of itself and the main passages at those offsets, or NOBODY."""
        return _around(passages, self.places, self.occupants, self.parts, offsets)

    def with_received(self, values: Ints) -> Floats:
        """Each passage's value, plus the weighted values of its neighbours."""
        return _with_received(values, self.places, self.occupants, self.parts, self.offsets, self.weights)

    def best_in_thread(self, scores: Floats, passages: Longs, threads: Ints) -> Floats:
        """Given each passage's thread. Without one, it is the passage's own score. No score is negative."""
        return _best_in_thread(scores, passages, threads, self.occupants, self.parts, self.thread_edges)


NO_LINKS = Links(*(np.empty(0, type_) for type_ in (np.int32, np.int32, np.int16, np.int64, float, np.int32)))


@kernel
def _lay_out(
    order: Ints, threads: Ints, thread_count: int, eligible: Bools, mains: Ints, size: int, offsets: Longs
) -> tuple[Ints, Ints, Ints, bool]:
    places, edges = np.empty(size, np.int32), np.empty(thread_count + 1, np.int32)
    occupants = np.empty(len(order) + FARTHEST * (thread_count + 1), np.int32)
    places[:] = NOBODY
    occupants[:] = NOBODY
    place, laid_out, has_any, index = 0, 0, False, np.uint32
    for document in order:
        while laid_out <= threads[index(document)]:
            edges[laid_out] = place = place + FARTHEST
            laid_out += 1
        main = mains[index(document)]
        if main != NOBODY:  # an eligible record may have no vector
            places[index(main)], occupants[index(place)] = place, main
            if not has_any:
                for offset in offsets:
                    has_any |= occupants[place - abs(offset)] != NOBODY
        place += eligible[index(document)]
    for thread in range(laid_out, thread_count):
        edges[thread] = place = place + FARTHEST
    edges[thread_count] = place
    return places, occupants, edges, has_any


@kernel
def _around(passages: Longs, places: Ints, occupants: Ints, parts: Shorts, offsets: Longs) -> Table[Longs]:
    rows = np.empty((len(passages), 1 + len(offsets)), np.int64)
    for row, passage in enumerate(passages):
        rows[row, 0] = passage
        for link, offset in enumerate(offsets):
            place = places[passage - parts[passage]]
            rows[row, 1 + link] = NOBODY if place == NOBODY else occupants[place + offset]
    return rows


@kernel
def _with_received(
    values: Ints, places: Ints, occupants: Ints, parts: Shorts, offsets: Longs, weights: Floats
) -> Floats:
    """In stretches that stay in the processor's cache."""
    laid_out, received, sums = (
        np.empty(len(occupants), np.int32),
        np.empty(len(occupants)),
        np.empty(len(values)),
    )
    for place, occupant in enumerate(occupants):
        laid_out[place], received[place] = 0 if occupant == NOBODY else values[np.uint32(occupant)], 0
    for start in range(FARTHEST, len(occupants) - FARTHEST, 4096):
        end = min(start + 4096, len(occupants) - FARTHEST)
        for link, offset in enumerate(offsets):
            lent, totals, weight = laid_out[start + offset : end + offset], received[start:end], weights[link]
            for at in range(min(len(lent), len(totals))):
                totals[at] += weight * lent[at]
    for passage in range(len(values)):
        place = places[np.uint32(passage - int(parts[passage]))]
        sums[passage] = values[passage] + (0.0 if place == NOBODY else received[np.uint32(place)])
    return sums


@kernel
def _best_in_thread(
    scores: Floats, passages: Longs, threads: Ints, occupants: Ints, parts: Shorts, edges: Ints
) -> Floats:
    by_thread, best = np.empty(len(edges), np.float64), np.empty(len(passages), np.float64)
    for thread in threads:
        by_thread[thread] = -1
    for at, thread in enumerate(threads):
        if thread >= 0 and by_thread[thread] < 0:
            highest = 0.0
            for main in occupants[edges[thread] : edges[thread + 1]]:
                passage = main
                while main != NOBODY and passage < len(parts) and (passage == main or parts[passage]):
                    highest, passage = max(highest, scores[passage]), passage + 1
            by_thread[thread] = highest
        best[at] = scores[passages[at]] if thread < 0 else by_thread[thread]
    return best
