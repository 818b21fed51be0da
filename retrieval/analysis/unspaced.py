"""Runs of scripts in which spaces do not mark off words: Han, kana, Hangul, Thai and its neighbours.

A document stores every character and every bigram, so a word is found wherever it stands, however the text
around it was cut. It stores its words too, in brackets, so that a word outranks a chance pair of characters.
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
_CHARACTER_WEIGHT = 1.0
_INNER_BIGRAM_WEIGHT = 0.1
# Adjacent one-character words are often a word that the dictionary lacks.
_BRIDGING_BIGRAM_WEIGHT = 0.05

_RARE_ALONE = 100  # dictionary count below which a character is hardly a word by itself

_CHARACTER = re.compile(rf".[{MARKS}]*")
_TRADITIONAL_WORD = re.compile(
    f"({'|'.join(sorted(TRADITIONAL_FUNCTION_WORDS | TRADITIONAL_NEGATIONS, key=lambda w: (-len(w), w)))})"
)


def run_tokens(run: str, words: list[str]) -> list[str]:
    """What a document stores for a run, given the words it is cut into."""
    characters = _characters(run)
    return [
        *characters,
        *_bigrams(characters),
        *(_whole(word) for word in words if len(_characters(word)) > 1),
    ]


def run_terms(words: list[str], stop_words: frozenset[str]) -> Iterator[Term]:
    """How a query looks for the consecutive words of one run."""
    lone_character = ""
    for word in words:
        if word in stop_words:
            lone_character = ""
            continue
        characters = _characters(word)
        bigrams = tuple(dict.fromkeys(_bigrams(characters)))
        weights = dict.fromkeys(characters, _CHARACTER_WEIGHT) | dict.fromkeys(bigrams, _INNER_BIGRAM_WEIGHT)
        if lone_character and len(characters) == 1:
            weights[lone_character + word] = _BRIDGING_BIGRAM_WEIGHT
        whole = _whole(word) if bigrams else word
        weights[whole] = 1.0
        yield Term(Word(word, ((whole,), bigrams) if bigrams else ((whole,),)), weights)
        lone_character = word if len(characters) == 1 else ""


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


def form_of(word: str) -> tuple[str, ...]:
    """The tokens that a document holds if it has the word anywhere."""
    return tuple(dict.fromkeys(_bigrams(_characters(word)))) or (word,)


def _whole(word: str) -> str:
    return f"[{word}]"


def _characters(text: str) -> list[str]:
    """Each with its combining marks."""
    return list(text) if text.isalpha() else _CHARACTER.findall(text)


def _bigrams(characters: list[str]) -> list[str]:
    return [first + second for first, second in pairwise(characters)]
