"""Telling whether a text is written in the Latin script."""

import re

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
