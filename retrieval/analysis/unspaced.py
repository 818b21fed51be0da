"""Runs of scripts in which spaces do not mark off words: Han, kana, Hangul, Thai and its neighbours.

A document stores every character and every bigram, so a word is found wherever it stands, however the text
around it was cut.
"""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from retrieval.analysis.base import Word
from retrieval.analysis.scripts import MARKS
from retrieval.analysis.segmenter import Segmenter
from retrieval.analysis.stop_words import TRADITIONAL_FUNCTION_WORDS, TRADITIONAL_NEGATIONS
from retrieval.analysis.terms import Term

# Beside a whole word's 1. Chosen on half of the CMRC 2018 questions and checked on the rest.
_CHARACTER_WEIGHT = 0.7
_INNER_BIGRAM_WEIGHT = 0.3
_BRIDGING_BIGRAM_WEIGHT = 0.2  # the last character of one word with the first of the next

_RARE_ALONE = 100  # dictionary count below which a character is hardly a word by itself

_CHARACTER = re.compile(rf".[{MARKS}]*")
_TRADITIONAL_WORD = re.compile(
    f"({'|'.join(sorted(TRADITIONAL_FUNCTION_WORDS | TRADITIONAL_NEGATIONS, key=lambda w: (-len(w), w)))})"
)


def run_tokens(run: str, words: list[str]) -> list[str]:
    """What a document stores for a run, given the words it is cut into."""
    characters = _characters(run)
    return [*characters, *_bigrams(characters), *(word for word in words if len(_characters(word)) > 2)]


def run_terms(words: list[str], stop_words: frozenset[str]) -> Iterator[Term]:
    """How a query looks for the consecutive words of one run."""
    previous_character = ""
    for word in words:
        if word in stop_words:
            previous_character = ""
            continue
        characters = _characters(word)
        bigrams = tuple(dict.fromkeys(_bigrams(characters)))
        weights = dict.fromkeys(characters, _CHARACTER_WEIGHT) | dict.fromkeys(bigrams, _INNER_BIGRAM_WEIGHT)
        if previous_character:
            weights[previous_character + characters[0]] = _BRIDGING_BIGRAM_WEIGHT
        weights[word] = 1.0
        yield Term(Word(word, ((word,), bigrams) if len(characters) > 2 else ((word,),)), weights)
        previous_character = characters[-1]


def han_query_words(run: str, segmenter: Segmenter, stop_words: frozenset[str]) -> list[str]:
    """jieba's words, mended where its dictionary falls short: Traditional spellings and names."""
    pieces: list[str] = []
    for index, stretch in enumerate(_TRADITIONAL_WORD.split(run)):
        pieces += [stretch] if index % 2 else segmenter.cut(stretch)

    words: list[str] = []
    for are_loose, group in groupby(pieces, key=lambda piece: len(piece) == 1 and piece not in stop_words):
        neighbours = list(group)
        if are_loose and len(neighbours) == 2 and min(map(segmenter.frequency, neighbours)) < _RARE_ALONE:
            words.append("".join(neighbours))  # `遷移`, which would otherwise admit any text with `移`
        else:
            words += neighbours
    return words


def _characters(text: str) -> list[str]:
    """Each with its combining marks."""
    return list(text) if text.isalpha() else _CHARACTER.findall(text)


def _bigrams(characters: list[str]) -> list[str]:
    return [first + second for first, second in pairwise(characters)]
