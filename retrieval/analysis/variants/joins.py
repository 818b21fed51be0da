"""Words that are written both solid and apart, such as `login` and `log in`."""

import re
from collections.abc import Iterator

from retrieval.analysis.base import VARIANT_MARK, Variant
from retrieval.analysis.english import lexicon
from retrieval.analysis.stemming import stem
from retrieval.analysis.stop_words import ENGLISH, word_set

CREDIT = 0.8
SHORTEST_HALF = 3  # letters, of a word that the lexicon lacks
LONGEST_WORD = 32

_PAIR = re.compile(r"(?<![\w'])([a-z]+) (?=([a-z]+)\b)")
_PARTICLES = word_set("in on over through up out off down back")
_NEVER_JOINED = ENGLISH - _PARTICLES


def joined_tokens(lowered: str) -> list[str]:
    """For a document: each pair of words that is also an English word."""
    words = lexicon().words
    return [VARIANT_MARK + stem(solid) for _, _, solid in _joins(lowered) if solid in words]


def joined_variants(lowered: str) -> Iterator[tuple[str, Variant]]:
    """For a query: each of two adjacent words, with the solid spelling of both."""
    for first, second, solid in _joins(lowered):
        variant = Variant((stem(solid),), CREDIT)
        yield first, variant
        yield second, variant


def split_variants(word: str) -> Iterator[Variant]:
    words = lexicon().words
    if word in words:
        yield Variant((VARIANT_MARK + stem(word),), CREDIT)
    elif len(word) <= LONGEST_WORD:
        for at in range(SHORTEST_HALF, len(word) - SHORTEST_HALF + 1):
            halves = word[:at], word[at:]
            if words.issuperset(halves) and ENGLISH.isdisjoint(halves):
                yield Variant(tuple(map(stem, halves)), CREDIT)


def _joins(lowered: str) -> Iterator[tuple[str, str, str]]:
    for first, second in _PAIR.findall(lowered):
        if first not in _NEVER_JOINED and second not in _NEVER_JOINED:
            yield first, second, first + second
            if second in _PARTICLES and (verb := stem(first)) != first:  # `logged in`
                yield first, second, verb + second
