"""Which passages hold a query's words: as they are typed, or as one of their variants."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.analysis.base import ADMITTING_CREDIT, AnalyzedQuery, Variant, Word
from retrieval.analysis.variants import typos
from retrieval.index import bm25
from retrieval.index.postings import Occurrences, Postings, hashes_of
from retrieval.ranking import Floats

MOST_MISSPELT_WORDS = 24  # of one query; each new one takes a quarter of a millisecond
REMEMBERED_WORDS = 4096  # with about 3 KB each


def with_held_variants(terms: AnalyzedQuery, postings: Postings) -> AnalyzedQuery:
    """With the variants and misspellings that the index may hold. Their tokens get a weight of 0 here."""
    asked = [variant.tokens[0] for word in terms.words for variant in word.variants]
    spellings = [word.text.removesuffix("'s") for word in terms.words if word.may_be_misspelt]
    slips = {spelling: _misspelling_hashes(spelling) for spelling in spellings[:MOST_MISSPELT_WORDS]}
    if not (asked or slips):
        return terms
    hashes = np.concatenate([hashes_of(asked), *slips.values()])
    held = postings.holds(hashes).nonzero()[0].tolist()
    tokens = {asked[at] for at in held if at < len(asked)}
    misspelt, start = {}, len(asked)
    for spelling, own in slips.items():
        misspelt[spelling] = [_misspelling(spelling, hashes[at]) for at in held if 0 <= at - start < len(own)]
        start += len(own)

    words = []
    for word in terms.words:
        variants = [variant for variant in word.variants if variant.tokens[1:] or variant.tokens[0] in tokens]
        variants += misspelt.get(word.text.removesuffix("'s"), ())
        words.append(Word(word.text, word.forms, tuple(variants)))
    added = (token for word in words for variant in word.variants for token in variant.tokens)
    return AnalyzedQuery(tuple(words), terms.weights | {t: 0.0 for t in added if t not in terms.weights})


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


@functools.lru_cache(REMEMBERED_WORDS)
def _misspelling_hashes(spelling: str) -> NDArray[np.int64]:
    return np.sort(hashes_of(typos.misspellings(spelling)))


@functools.lru_cache(REMEMBERED_WORDS)
def _misspelling(spelling: str, hashed: int) -> Variant:
    return Variant(
        (next(token for token in typos.misspellings(spelling) if hash(token) == hashed),), typos.CREDIT
    )


class Weighted(NamedTuple):
    multipliers: Floats
    """In BM25, with the IDF: each token's, and then one for the variants of each word."""
    words: list[float]
    """Each word's IDF."""
    full_score: float


def weighted(terms: AnalyzedQuery, frequencies: NDArray[Any], size: int) -> Weighted:
    idfs = bm25.idf(frequencies, size)
    tokens, idf = idfs * list(terms.weights.values()), dict(zip(terms.weights, idfs.tolist(), strict=True))
    words = [min([max(map(idf.__getitem__, form)) for form in word.forms]) for word in terms.words]
    # A rare variant must not outweigh the word itself.
    of_variants = [
        min(
            [
                own,
                *(
                    max(map(idf.__getitem__, each.tokens))
                    for each in word.variants
                    if each.credit >= ADMITTING_CREDIT
                ),
            ]
        )
        for word, own in zip(terms.words, words, strict=True)
    ]
    return Weighted(np.concatenate([tokens, of_variants]), words, float(tokens.sum()))


def with_variants_scored(terms: AnalyzedQuery, found: Occurrences, held: Occurrences) -> Occurrences:
    """A word's best variant counts as part of one occurrence, and only in a passage that lacks the word itself."""
    if not any(word.variants for word in terms.words):
        return found
    found = found.where(np.array(list(terms.weights.values()), np.bool_)[found.tokens])
    words, passages, credits = held.where(held.counts < 1)
    added = words + len(terms.weights), passages, credits**2  # squared, since BM25 flattens counts
    return Occurrences(*map(np.concatenate, zip(found, added, strict=True)))


def words_held(terms: AnalyzedQuery, found: Occurrences) -> Occurrences:
    """An element for each pair of a word and a passage that holds it, with the credit as its count."""
    edges = found.tokens.searchsorted(np.arange(len(terms.weights) + 1)).tolist()
    spans = zip(terms.weights, edges, edges[1:], strict=False)
    by_token = {token: found.passages[start:end] for token, start, end in spans}
    holders, lesser, start = [], [], 0
    for word in terms.words:
        if word.variants or word.forms[1:] or word.forms[0][1:]:
            passages, credits = _holders(word, by_token)
            lesser.append((start, credits))
        else:
            passages = by_token[word.forms[0][0]]
        holders.append(passages)
        start += len(passages)
    all_credits = np.ones(start)
    for at, credits in lesser:
        all_credits[at : at + len(credits)] = credits
    words = np.arange(len(holders)).repeat(list(map(len, holders)))
    return Occurrences(words, np.concatenate(holders or [found.passages[:0]]), all_credits)


def _holders(word: Word, by_token: Mapping[str, NDArray[np.int64]]) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Each with the highest credit that it has."""
    ways = [
        *((form, 1.0) for form in word.forms),
        *sorted(word.variants, key=lambda variant: -variant.credit),
    ]
    held = [functools.reduce(_in_both, map(by_token.__getitem__, tokens)) for tokens, _ in ways]
    passages, credits = (
        np.concatenate(held),
        np.array([credit for _, credit in ways]).repeat(list(map(len, held))),
    )
    order = passages.argsort(kind="stable")
    passages, is_first = passages[order], np.ones(len(order), np.bool_)
    is_first[1:] = passages[1:] != passages[:-1]
    return passages[is_first], credits[order[is_first]]


def _in_both(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.intersect1d(first, second, assume_unique=True) if len(first) else first
