"""Unicode normalisation: the spellings that each analyzer treats as the same."""

import functools
import re
import unicodedata
from typing import Any

from retrieval.analysis.scripts import HAN, MARKS

# Normalising sorts each run of marks in quadratic time. 30 is the bound of Unicode's stream-safe format
# (UAX #15). U+FF9E and U+FF9F become marks on the way.
_EXCESS_MARKS = re.compile(rf"([{MARKS}\uff9e\uff9f]{{30}})[{MARKS}\uff9e\uff9f]+")
# Soft hyphen, joiners, direction marks, byte order mark, variation selectors and the Arabic stretch.
_INVISIBLE = re.compile("[\xad\u200c-\u200f\u2060\ufeff\ufe00-\ufe0f\U000e0100-\U000e01ef\u0640]")
# NFKC would glue `™` to its word, and make a thousands separator of the Chinese comma.
_SEPARATORS = re.compile("[™℠，]")
_APOSTROPHES = re.compile("[´ʼ]")
# Accents, then Hebrew and Arabic vowel points. On Cyrillic, only the stress: `й` is a letter of its own.
_ACCENTS = re.compile(
    "(?<![\u0400-\u04ff])[\u0300-\u036f]+|(?<=[аеиоуыэюя])\u0301|(?<=[еЕ])\u0308"
    "|[\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\u0670]+"
)
# Letters that do not decompose into a base and an accent, and Unicode's own hyphen.
_ASCII_SPELLINGS = {
    "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "đ": "d", "Đ": "D", "ı": "i",
    "æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "ß": "ss", "ẞ": "SS", "\u2010": "-",
}  # fmt: skip
_HAS_ASCII_SPELLING = re.compile(f"[{''.join(_ASCII_SPELLINGS)}]")
_HAN_RUN = re.compile(f"[{HAN}]+")


def compose(text: str) -> str:
    """NFC."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _EXCESS_MARKS.sub(r"\1", text))


def fold_width_and_accents(text: str) -> str:
    """NFKC without accents or invisible characters. Case stays, since it shows where identifiers split."""
    if text.isascii():
        return text
    text = _APOSTROPHES.sub("'", _SEPARATORS.sub(" ", _INVISIBLE.sub("", text)))
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", _EXCESS_MARKS.sub(r"\1", text)))
    return compose(_HAS_ASCII_SPELLING.sub(lambda letter: _ASCII_SPELLINGS[letter[0]], text))


def simplified(text: str) -> str:
    """With Simplified characters for Traditional ones."""
    return text if text.isascii() else _HAN_RUN.sub(lambda run: _converter().convert(run[0]), text)


@functools.cache
def _converter() -> Any:
    import opencc

    return opencc.OpenCC("t2s")


def straighten_apostrophes(text: str) -> str:
    return text.replace("’", "'")
