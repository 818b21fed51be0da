"""Telling whether a text is written in the Latin script."""

import re

import numpy as np
from numpy.typing import NDArray

from retrieval.analysis.scripts import CJK

LETTERS_PER_WIDE_CHARACTER = 3  # a Han, kana or Hangul character says about as much as three letters

_LATIN = "A-Za-zªºÀ-ÖØ-öø-ʯ\u1e00-\u1eff\ufb00-\ufb06Ａ-Ｚａ-ｚ"
_LATIN_RUN = re.compile(f"[{_LATIN}]+")
_WIDE_RUN = re.compile(f"[{CJK}]+")
_OTHER_RUN = re.compile(rf"[^\W\d_{_LATIN}{CJK}]+")


def is_mostly_latin(text: str) -> bool:
    if text.isascii():
        return True
    latin, wide, other = (sum(map(len, run.findall(text))) for run in (_LATIN_RUN, _WIDE_RUN, _OTHER_RUN))
    return latin >= other + LETTERS_PER_WIDE_CHARACTER * wide


def may_hold_other_scripts(
    data: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """For adjoining stretches of UTF-8: whether each has more than Latin letters, punctuation and emoji."""
    firsts = (data[starts[0] : ends[-1]] >= 0xC2).nonzero()[0] + starts[0]  # of the characters' bytes
    openings = data[firsts].astype(np.int32) << 8 | data[firsts + 1]
    is_harmless = ((openings >= 0xC300) & (openings < 0xCA00)) | (openings == 0xE280) | (openings == 0xF09F)
    suspects = np.zeros(len(starts), np.bool_)
    suspects[ends.searchsorted(firsts[~is_harmless], "right")] = True
    return suspects
