"""Cuts Han runs into words with jieba."""

import copy
import functools
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any


class Segmenter:
    """A private jieba tokenizer, built on first use: its dictionary costs about a second and 60 MB."""

    def __init__(self, own_words: Mapping[str, int | None] | None = None) -> None:
        """A word without a frequency gets one that is high enough to keep it whole."""
        self._own_words = own_words
        self._lock = threading.Lock()
        self._tokenizer: Any = None

    def cut(self, run: str) -> list[str]:
        # The HMM invents words that depend on their neighbours, and reads process-wide state.
        return list(self._loaded().cut(run, HMM=False))

    def frequency(self, word: str) -> int:
        """The word's count in the dictionary, out of about 60 million."""
        return int(self._loaded().FREQ.get(word, 0))

    def is_own(self, word: str) -> bool:
        return word in (self._own_words or ())

    def words_in(self, run: str) -> Iterator[tuple[int, int]]:
        """The start and end of every word of the dictionary, however the run would be cut."""
        for start, lasts in self._loaded().get_DAG(run).items():
            yield from ((start, last + 1) for last in lasts if last > start)

    def _loaded(self) -> Any:
        if self._tokenizer is None:
            with self._lock:
                if self._tokenizer is None:
                    self._tokenizer = self._with(self._own_words) if self._own_words else _build_tokenizer()
        return self._tokenizer

    @staticmethod
    def _with(words: Mapping[str, int | None]) -> Any:
        tokenizer = copy.copy(STOCK_SEGMENTER._loaded())
        tokenizer.FREQ = dict(tokenizer.FREQ)
        # In a fixed order, shortest first, since each frequency depends on the words before it.
        for word in sorted(words, key=lambda word: (len(word), word)):
            tokenizer.add_word(word, words[word])
        return tokenizer


def _build_tokenizer() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # jieba imports pkg_resources and has invalid escape sequences
        import jieba

    # `initialize` would log, and trust a cache file that anyone can write to the temporary directory.
    tokenizer = jieba.Tokenizer()
    with files(jieba).joinpath("dict.txt").open("rb") as dictionary:
        tokenizer.FREQ, tokenizer.total = tokenizer.gen_pfdict(dictionary)
    tokenizer.initialized = True
    return tokenizer


@functools.cache
def verb_characters() -> frozenset[str]:
    """Those that the dictionary has as verbs by themselves."""
    STOCK_SEGMENTER.frequency("")  # imports jieba without its warnings
    dictionary = files("jieba").joinpath("dict.txt").read_text("utf-8")
    return frozenset(re.findall(r"\n(.) \d+ v", dictionary))


STOCK_SEGMENTER = Segmenter()
