"""Snowball stemming of English words."""

import threading

import Stemmer

_LONGEST_WORD = 64  # characters


class _PerThread(threading.local):
    """A PyStemmer object keeps state between calls, so threads cannot share one."""

    def __init__(self) -> None:
        self.stemmer = Stemmer.Stemmer("english", 0)  # no cache: the analyzer has its own


_per_thread = _PerThread()


def stem(word: str) -> str:
    """The stem of a lower-case word. Anything but ASCII letters is returned as it is."""
    if word.isascii() and word.isalpha() and len(word) <= _LONGEST_WORD:
        return str(_per_thread.stemmer.stemWord(word))
    return word
