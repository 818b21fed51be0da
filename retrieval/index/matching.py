"""Which passages hold a query's words: as they are typed, or as one of their variants."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from retrieval.analysis.base import ADMITTING_CREDIT, AnalyzedQuery, Variant
from retrieval.analysis.variants import typos
from retrieval.index.hashing import Strings
from retrieval.index.postings import Occurrences, Postings
from retrieval.kernels import Floats, Ints, Longs, kernel

MOST_MISSPELT_WORDS = 24  # of one query; each new one takes a quarter of a millisecond
REMEMBERED_WORDS = 4096  # with about 3 KB each


class Ways(NamedTuple):
    """The forms and variants of a query's words. A passage holds a word in some way if it has all that way's tokens."""

    tokens: Longs
    """As positions among the query's, one way after another."""
    edges: Longs
    """Of the ways among those."""
    credits: Floats
    """Each way's: 1 for a form."""
    word_edges: Longs
    """Among the ways."""


def ways_of(terms: AnalyzedQuery, postings: Postings) -> tuple[dict[str, float], Ways]:
    """With the misspellings that the index may hold. First come all tokens, each with its weight: 0 for a variant's."""
    spellings = [word.text.removesuffix("'s") for word in terms.words if word.may_be_misspelt]
    slips = {own: _held_misspellings(own, postings) for own in spellings[:MOST_MISSPELT_WORDS]}
    tokens, edges, credits, word_edges = list[str](), [0], list[float](), [0]
    for text, forms, variants, _ in terms.words:
        ways: Iterable[tuple[tuple[str, ...], float]] = (
            *[(form, 1.0) for form in forms],
            *variants,
            *slips.get(text.removesuffix("'s"), ()),
        )
        for own, credit in ways:
            tokens += own
            edges.append(len(tokens))
            credits.append(credit)
        word_edges.append(len(credits))
    weights = terms.weights | dict.fromkeys(tokens, 0.0) | terms.weights
    positions = dict(zip(weights, range(len(weights)), strict=True))
    numbers = np.fromiter(map(positions.__getitem__, tokens), np.int64, len(tokens))
    return weights, Ways(numbers, np.array(edges), np.array(credits), np.array(word_edges))


def with_every_variant(terms: AnalyzedQuery) -> AnalyzedQuery:
    """For showing what matched in a text, without an index."""
    misspelt = [word for word in terms.words if word.may_be_misspelt][:MOST_MISSPELT_WORDS]
    slips = {
        word: [Variant((token,), typos.CREDIT) for token in typos.misspellings(word.text.removesuffix("'s"))]
        for word in misspelt
    }
    words = tuple(word._replace(variants=(*word.variants, *slips.get(word, ()))) for word in terms.words)
    variants = (variant for word in words for variant in word.variants if variant.credit >= ADMITTING_CREDIT)
    return AnalyzedQuery(
        words, {token: variant.credit for variant in variants for token in variant.tokens} | terms.weights
    )


def _held_misspellings(spelling: str, postings: Postings) -> list[Variant]:
    held = (postings.numbers_of(_misspelling_hashes(spelling)) >= 0).nonzero()[0]
    return [_misspelling(spelling, number) for number in held.tolist()]


@functools.lru_cache(REMEMBERED_WORDS)
def _misspelling_hashes(spelling: str) -> Longs:
    return Strings.of(typos.misspellings(spelling)).hashes()


@functools.lru_cache(REMEMBERED_WORDS)
def _misspelling(spelling: str, number: int) -> Variant:
    return Variant((typos.misspellings(spelling)[number],), typos.CREDIT)


def words_held(ways: Ways, found: Occurrences) -> Occurrences:
    """For each word, the passages that hold it, in rising order, with the highest credit as the count."""
    return Occurrences(*_words_held(*ways, found.edges, found.passages))


@kernel
def _words_held(
    tokens: Longs, way_edges: Longs, way_credits: Floats, word_edges: Longs, starts: Longs, found: Ints
) -> tuple[Longs, Ints, Floats]:
    """Walks the passages of all a word's tokens side by side."""
    most, cursors = 0, np.empty(len(tokens), np.int64)
    for at, token in enumerate(tokens):
        cursors[at] = starts[token]
    for first in way_edges[:-1]:
        most += starts[tokens[first] + 1] - starts[tokens[first]]
    passages, credits, edges = np.empty(most, np.int32), np.empty(most), np.empty(len(word_edges), np.int64)
    ways, size = np.empty(len(way_credits), np.int64), 0
    for word in range(len(word_edges) - 1):
        edges[word], count = size, 0
        for way in range(word_edges[word], word_edges[word + 1]):
            ways[count], first = way, way_edges[way]
            count += cursors[first] < starts[tokens[first] + 1]
        if count == 1 and way_edges[ways[0] + 1] == way_edges[ways[0]] + 1:  # as for most words
            token, credit, count = tokens[way_edges[ways[0]]], way_credits[ways[0]], 0
            for passage in found[starts[token] : starts[token + 1]]:
                passages[size], credits[size], size = passage, credit, size + 1
        while count:
            passage, credit = found[cursors[way_edges[ways[0]]]], 0.0
            for at in range(1, count):
                passage = min(passage, found[cursors[way_edges[ways[at]]]])
            for at in range(count - 1, -1, -1):
                way = ways[at]
                first, is_held = way_edges[way], True
                if found[cursors[first]] == passage:
                    for other in range(first + 1, way_edges[way + 1]):
                        end = starts[tokens[other] + 1]
                        while cursors[other] < end and found[cursors[other]] < passage:
                            cursors[other] += 1
                        is_held &= cursors[other] < end and found[cursors[other]] == passage
                    credit = max(credit, way_credits[way] * is_held)
                    cursors[first] += 1
                    if cursors[first] == starts[tokens[first] + 1]:
                        ways[at], count = ways[count - 1], count - 1
            if credit:
                passages[size], credits[size], size = passage, credit, size + 1
    edges[-1] = size
    return edges, passages[:size], credits[:size]
