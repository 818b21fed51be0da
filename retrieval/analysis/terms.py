"""A query word on its way into an `AnalyzedQuery`."""

from collections.abc import Iterable
from typing import NamedTuple

from retrieval.analysis.base import AnalyzedQuery, Variant, Word


class Term(NamedTuple):
    word: Word
    weights: dict[str, float]


def single_token_term(text: str, token: str) -> Term:
    return Term(Word(text, ((token,),)), {token: 1.0})


def with_variants(term: Term, variants: Iterable[Variant]) -> Term:
    """Of variants with the same tokens, the first stays."""
    (text, forms, own, may_be_misspelt), seen = term.word, set(term.word.forms)
    distinct = []
    for variant in (*own, *variants):
        if variant.tokens not in seen:
            seen.add(variant.tokens)
            distinct.append(variant)
    return Term(Word(text, forms, tuple(distinct), may_be_misspelt), term.weights)


def combine(terms: Iterable[Term]) -> AnalyzedQuery:
    """Words with the same first form count once, and a token takes the highest of its weights."""
    words: dict[tuple[str, ...], Word] = {}
    weights: dict[str, float] = {}
    for word, word_weights in terms:
        first = words.setdefault(word.forms[0], word)
        if first is not word and len(word.forms) > len(first.forms):
            words[word.forms[0]] = word  # `userName` finds all that `username` does, and more
        for token, weight in word_weights.items():
            if weight > weights.get(token, 0.0):
                weights[token] = weight
    return AnalyzedQuery(tuple(words.values()), weights)
