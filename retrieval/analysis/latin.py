"""Telling whether a query is written in the Latin script."""

import unicodedata

LETTERS_PER_WIDE_CHARACTER = 3  # a Han, kana or Hangul character says about as much as three letters


def is_mostly_latin(text: str) -> bool:
    if text.isascii():
        return True
    latin = other = 0
    for letter in filter(str.isalpha, text):
        if "LATIN" in unicodedata.name(letter, ""):
            latin += 1
        else:
            other += LETTERS_PER_WIDE_CHARACTER if unicodedata.east_asian_width(letter) == "W" else 1
    return latin >= other
