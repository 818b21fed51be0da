"""Snowball stemming."""

import threading

import Stemmer

_LONGEST_WORD = 64  # characters


class _PerThread(threading.local):
    """A PyStemmer object keeps state between calls, so threads cannot share one."""

    def __init__(self) -> None:
        languages = "english", "german", "french", "spanish", "russian", "arabic"
        # No cache: the analyzer has its own.
        self.stemmers = {language: Stemmer.Stemmer(language, 0) for language in languages}


_per_thread = _PerThread()


def stem(word: str) -> str:
    """The stem of a lower-case English word. Anything but ASCII letters is returned as it is."""
    return stem_in("english", word) if word.isascii() and word.isalpha() else word


def stem_in(language: str, word: str) -> str:
    return str(_per_thread.stemmers[language].stemWord(word)) if len(word) <= _LONGEST_WORD else word


def stems(words: list[str]) -> list[str]:
    """Of many short English words at once."""
    return list(_per_thread.stemmers["english"].stemWords(words))
