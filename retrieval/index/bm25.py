"""BM25 in Lucene's form (Kamphuis et al., "Which BM25 Do You Mean?", ECIR 2020), with what neighbours lend."""

import math
from typing import NamedTuple

import numpy as np

from retrieval.kernels import Bools, Floats, Ints, Longs, Out, Shorts, kernel

NOBODY = -1


class Weighted(NamedTuple):
    tokens: Floats
    """Each one's multiplier, with its IDF."""
    variants: Floats
    """The same for the variants of each word."""
    words: Floats
    """Each one's IDF."""
    full_score: float


@kernel
def weigh(
    weights: Floats,
    frequencies: Longs,
    size: int,
    tokens: Longs,
    way_edges: Longs,
    credits: Floats,
    word_edges: Longs,
    admitting_credit: float,
) -> tuple[Floats, Floats, Floats, float]:
    """The fields of `Weighted`. A way is as rare as its rarest token, and a word as common as its commonest form."""
    idfs, multipliers, full_score = np.empty(len(weights)), np.empty(len(weights)), 0.0
    for token, frequency in enumerate(frequencies):
        idfs[token] = math.log1p((size + 0.5 - frequency) / (frequency + 0.5))
        multipliers[token] = idfs[token] * weights[token]
        full_score += multipliers[token]
    variants, words = np.empty(len(word_edges) - 1), np.empty(len(word_edges) - 1)
    for word in range(len(words)):
        variants[word] = words[word] = math.inf
        for way in range(word_edges[word], word_edges[word + 1]):
            idf = -math.inf
            for token in tokens[way_edges[way] : way_edges[way + 1]]:
                idf = max(idf, idfs[token])
            if credits[way] == 1:
                words[word] = min(words[word], idf)
            if credits[way] >= admitting_credit:  # a rare variant must not outweigh the word itself
                variants[word] = min(variants[word], idf)
    return multipliers, variants, words, full_score


@kernel
def add_scores(
    scores: Out[Floats],
    frequencies: Out[Floats],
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
    parts: Shorts,
    within: Bools,
    skips_placed: bool,
) -> None:
    """Adds what these terms give, from the passages `within`. `frequencies` is room to work in, and stays all zero.

    A variant counts as part of one occurrence, and only in a passage that lacks the word itself. Its credit is
    squared, since BM25 flattens counts. A term with over `most_lenders`, such as a speaker's name, is not lent.
    Without `parts`, only main passages are lent to. `skips_placed` leaves out those that a sweep has scored.
    """
    touched, index = np.empty(len(scores) + 1, np.uint32), np.uint32  # an unsigned one is quicker

    def after(passage: int) -> int:
        return passage + 1 if passage + 1 < len(parts) and parts[passage + 1] else NOBODY

    for term, multiplier in enumerate(multipliers):
        start, end, size = edges[term], edges[term + 1], 0
        holders = end - start
        for count in counts[start : end if are_variants else start]:
            holders -= count == 1
        is_lent = len(offsets) > 0 and holders <= most_lenders and (len(parts) > 0 or not skips_placed)
        for at in range(start, end if multiplier and holders else start):
            lender, count = index(passages[index(at)]), counts[index(at)]
            if (are_variants and count == 1) or not within[lender]:
                continue
            count *= count if are_variants else 1
            place = places[lender] if is_lent or skips_placed else NOBODY
            if place == NOBODY or not skips_placed:
                touched[index(size)], size = lender, size + (frequencies[lender] == 0)
                frequencies[lender] += count
            for link in range(len(offsets) if is_lent and place != NOBODY else 0):
                receiver = occupants[index(place - offsets[link])]
                receiver = after(receiver) if skips_placed and receiver != NOBODY else receiver
                while receiver != NOBODY:
                    frequency = frequencies[index(receiver)]
                    touched[index(size)], size = receiver, size + (frequency == 0)
                    frequencies[index(receiver)] = frequency + count * weights[link]
                    receiver = after(receiver)
        for passage in touched[:size]:
            frequency, frequencies[passage] = frequencies[passage], 0
            scores[passage] += multiplier * (frequency / (frequency + floor + lengths[passage] * slope))


@kernel
def count_matches(
    matches: Out[Ints],
    admitting_credit: float,
    most_lenders: float,
    edges: Longs,
    passages: Ints,
    credits: Floats,
    places: Ints,
    occupants: Ints,
    parts: Shorts,
    offsets: Longs,
) -> None:
    """How many words each passage holds or is lent. `matches` begins all zero."""
    index = np.uint32

    def counted(state: int, word: int) -> int:
        """The high half is the last word that was counted."""
        return state if state >> 16 == word else word << 16 | (state & 0xFFFF) + 1

    for word in range(1, len(edges)):
        start, end, holders = edges[word - 1], edges[word], 0
        for credit in credits[start:end]:
            holders += credit >= admitting_credit
        is_lent = len(offsets) > 0 and holders <= most_lenders
        for at in range(start, end):
            if credits[at] < admitting_credit:
                continue
            lender = index(passages[at])
            matches[lender] = counted(matches[lender], word)
            place = places[lender] if is_lent else NOBODY
            for link in range(0 if place == NOBODY else len(offsets)):
                receiver = occupants[index(place - offsets[link])]
                while receiver != NOBODY:
                    matches[index(receiver)] = counted(matches[index(receiver)], word)
                    receiver = receiver + 1 if receiver + 1 < len(parts) and parts[receiver + 1] else NOBODY
    for passage in range(len(matches)):
        matches[passage] &= 0xFFFF
