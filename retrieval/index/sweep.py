"""Lending by a sweep along the threads' places, whose inner loops the processor runs several places at a time.

`bm25.py` follows each posting to its neighbours instead. The results are the same to the last bit.
"""

import numpy as np

from retrieval.kernels import Bools, Floats, Ints, Longs, Out, Shorts, kernel

NOBODY, FARTHEST = -1, 4  # as in `Links`
WINDOW = 2 * FARTHEST + 1
TILE = 1024  # places, whose sums stay in the processor's cache while all terms are added


@kernel
def add_scores_of_placed(
    scores: Out[Floats],
    multipliers: Floats,
    most_lenders: float,
    edges: Longs,
    passages: Ints,
    counts: Floats,
    are_variants: bool,
    lengths: Floats,
    floor: float,
    slope: float,
    places: Ints,
    occupants: Ints,
    offsets: Longs,
    weights: Floats,
) -> None:
    """As `bm25.add_scores`, for the passages that have a place."""
    index, size = np.uint32, len(passages)  # an unsigned index is quicker
    # Each tile's postings form a chain, in order. One that also reaches the next tile is there as its number + size.
    firsts, nexts = np.empty(len(occupants) // TILE + 1, np.int32), np.empty(2 * size, np.int32)
    shares = np.empty((len(multipliers), WINDOW))
    firsts[:], shares[:] = NOBODY, 0
    for term in range(len(multipliers) - 1, -1, -1):
        holders = 0
        for at in range(edges[term + 1] - 1 if multipliers[term] else -1, edges[term] - 1, -1):
            if are_variants and counts[index(at)] == 1:
                continue
            place, holders = places[index(passages[index(at)])], holders + 1
            if place != NOBODY:
                low, high = index((place - FARTHEST) // TILE), index((place + FARTHEST) // TILE)
                nexts[index(at)], firsts[low] = firsts[low], at
                if high != low:
                    nexts[index(at + size)], firsts[high] = firsts[high], at + size
        shares[term, FARTHEST] = 1
        for link in range(len(offsets) if holders <= most_lenders else 0):
            shares[term, FARTHEST - offsets[link]] = weights[link]

    with_margins, norms, totals = np.empty(TILE + 4 * FARTHEST), np.empty(TILE), np.empty(TILE)
    frequencies = with_margins[2 * FARTHEST : 2 * FARTHEST + TILE]
    with_margins[:] = 0
    for tile in range(len(firsts)):
        node = firsts[tile]
        own = occupants[tile * TILE : tile * TILE + (0 if node == NOBODY else TILE)]
        for slot in range(len(own)):
            passage = index(max(own[slot], 0))
            norms[slot], totals[slot] = lengths[passage] * slope, scores[passage]
        term, at = 0, node - size * (node >= size)
        while node != NOBODY:
            while edges[term + 1] <= at:
                term += 1
            end, multiplier, spread = edges[term + 1], multipliers[term], shares[term]
            while node != NOBODY and at < end:
                start, count = places[index(passages[index(at)])] - tile * TILE + FARTHEST, counts[index(at)]
                window, count = with_margins[start : start + WINDOW], count * (count if are_variants else 1)
                for link in range(WINDOW):
                    window[link] += count * spread[link]
                node = nexts[index(node)]
                at = node - size * (node >= size)
            for slot in range(min(len(own), TILE)):
                frequency, frequencies[slot] = frequencies[slot], 0
                totals[slot] += multiplier * (frequency / (frequency + floor + norms[slot]))
        for slot in range(len(own)):
            if own[slot] != NOBODY:
                scores[index(own[slot])] = totals[slot]


@kernel
def reached(
    size: int,
    admitting_credit: float,
    most_lenders: float,
    edges: Longs,
    passages: Ints,
    credits: Floats,
    places: Ints,
    occupants: Ints,
    parts: Shorts,
    offsets: Longs,
) -> Bools:
    """Whether each passage holds or is lent any of the words."""
    index, has_any = np.uint32, np.empty(size, np.bool_)
    lends, receives = np.empty(len(occupants), np.uint8), np.empty(len(occupants), np.uint8)
    has_any[:], lends[:], receives[:] = False, 0, 0
    for word in range(len(edges) - 1):
        own, holders = credits[edges[word] : edges[word + 1]], 0
        for credit in own:
            holders += credit >= admitting_credit
        is_lent = len(offsets) > 0 and holders <= most_lenders
        for at, passage in enumerate(passages[edges[word] : edges[word + 1]]):
            if own[at] >= admitting_credit:
                has_any[index(passage)] = True
                if is_lent and places[index(passage)] != NOBODY:
                    lends[index(places[index(passage)])] = 1
    inner = receives[FARTHEST : len(receives) - FARTHEST]
    for offset in offsets:
        shifted = lends[FARTHEST + offset :]
        for at in range(min(len(inner), len(shifted))):
            inner[at] |= shifted[at]
    for passage in range(size if len(offsets) else 0):
        place = places[index(passage - int(parts[passage]))]
        has_any[passage] |= receives[index(max(place, 0))] != 0  # the first place is a margin
    return has_any
