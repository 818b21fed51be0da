"""Writing systems, each as the inside of a regular expression's character class."""

import re
import unicodedata
from itertools import chain

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
HAN_CHARACTER = re.compile(f"[{HAN}]")
# The iteration mark, the Han zero, and the rare characters of plane 3.
HAN_SUPPLEMENT = "\u3005\u3007\U00030000-\U000323af"
HIRAGANA = "\u3041-\u3096\u309d\u309e"
KATAKANA = "\u30a1-\u30fa\u30fc-\u30fe\u31f0-\u31ff"
HANGUL = "\u1100-\u11ff\uac00-\ud7a3"
CJK = HAN + HIRAGANA + KATAKANA + HANGUL
# Thai, Lao, Myanmar and Khmer, less their digits and punctuation.
SOUTHEAST_ASIAN = "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1050-\u108f\u1780-\u17d3"
# Skin tones (U+1F3FB to U+1F3FF) are left out, so that every tone of an emoji is the same token.
EMOJI = "\u231a\u231b\u23e9-\u23f3\u2600-\u27bf\u2b50\u2b55\U0001f300-\U0001f3fa\U0001f400-\U0001faff"
FLAG_LETTERS = "\U0001f1e6-\U0001f1ff"


def _combining_marks() -> str:
    ranges: list[list[int]] = []
    # Variation selectors (U+FE00 to U+FE0F) are marks in name only: they pick a glyph.
    for code in chain(range(0x300, 0xFE00), range(0xFE10, 0x1F000)):
        if unicodedata.category(chr(code)) in ("Mn", "Mc"):
            if ranges and ranges[-1][1] == code - 1:
                ranges[-1][1] = code
            else:
                ranges.append([code, code])
    return "".join(f"{chr(first)}-{chr(last)}" for first, last in ranges)


# `\w` leaves these out, and so would cut a Hindi or Thai word at each vowel sign.
MARKS = _combining_marks()


def word_pattern(excluded: str) -> str:
    """Matches letters, digits and `_` outside the excluded scripts, with marks and inner apostrophes."""
    letter = rf"[^\W{excluded}]"
    return rf"{letter}+(?:'{letter}+|[{MARKS}]+{letter}*)*"
