"""Telling which of a scope's authors a query names."""

import re
from collections import defaultdict
from collections.abc import Iterator

from retrieval.analysis.english import lexicon
from retrieval.analysis.normalization import fold_width_and_accents, simplified
from retrieval.analysis.scripts import CJK, HAN
from retrieval.analysis.stop_words import STOP_WORDS
from retrieval.index.sizes import deep_bytes, entry_bytes

_UNIT = re.compile(rf"[{CJK}]|[^\W_{CJK}]+")
"""A word, or one character of a script without spaces."""
_ASCII_UNIT = re.compile("[A-Za-z0-9]+")
_CHINESE_NAME = re.compile(f"[{HAN}]{{2,3}}")
_FAMILIAR = "小", "老"
_TITLES = "总", "老师", "先生", "女士", "经理", "医生", "姐", "哥"
BYTES_PER_NAME = 400  # its tuple, list and set, with their slots
MOST_PARTS = 4  # of a name, by which alone it is known

Units = tuple[str, ...]


def _units(text: str) -> list[str]:
    return (
        _ASCII_UNIT.findall(text)
        if text.isascii()
        else _UNIT.findall(simplified(fold_width_and_accents(text)))
    )


class Authors:
    def __init__(self) -> None:
        self.nbytes = 0
        self._numbers: dict[str, int] = {}
        self._by_whole_name: defaultdict[Units, list[int]] = defaultdict(list)
        self._by_short_name: defaultdict[Units, list[int]] = defaultdict(list)
        self._name_lengths: defaultdict[str, set[int]] = defaultdict(set)  # by the name's first unit
        self._last: tuple[str, dict[int, str]] = "", {}

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name], self._last = len(self._numbers), ("", {})
            self.nbytes += entry_bytes(name)
            if whole := tuple(map(str.casefold, _units(name))):
                shorter = [(self._by_short_name, short) for short in _short_names(whole)]
                for names, units in [(self._by_whole_name, whole), *shorter]:
                    names[units].append(self._numbers[name])
                    self._name_lengths[units[0]].add(len(units))
                    self.nbytes += deep_bytes(units) * (units is whole) + BYTES_PER_NAME
        return self._numbers[name]

    def mentions_in(self, query: str) -> dict[int, str]:
        """The authors that the query names, in its order, each with the words that name them."""
        if self._numbers and (last := self._last)[0] != query:
            self._last = last = query, self._find(_units(query))
        return last[1] if self._numbers else {}

    def _find(self, spelled: list[str]) -> dict[int, str]:
        units, named, taken = tuple(map(str.casefold, spelled)), dict[int, str](), 0
        for start, unit in enumerate(units):
            if start < taken or unit not in self._name_lengths:
                continue
            if units[start - 1 : start] == ("about",) or units[max(0, start - 2) : start] == ("关", "于"):
                continue  # it is the subject, and no speaker
            follows_an_article = start > 0 and units[start - 1] in ("the", "a", "an")
            for length in sorted(self._name_lengths[unit], reverse=True):
                name, is_capitalised = units[start : start + length], spelled[start].istitle()
                # Alone, `will` or `明` is more likely a word than a name.
                if len(name) == 1 and (
                    len(unit) == 1 or (unit in STOP_WORDS and not (is_capitalised and start))
                ):
                    continue
                may_be_short = (
                    length > 1 or is_capitalised or not (unit in lexicon().words or follows_an_article)
                )
                if numbers := self._by_whole_name.get(name) or (
                    may_be_short and self._by_short_name.get(name)
                ):
                    mention, taken = ("" if len(unit) == 1 else " ").join(name), start + length
                    named |= {number: mention for number in numbers if number not in named}
                    break
        return named


def _short_names(whole: Units) -> Iterator[Units]:
    """`Rosa` and `Vidal` for Rosa Vidal; `小明`, `老王` and `王总` for 王小明."""
    if not _CHINESE_NAME.fullmatch("".join(whole)):
        yield from ((part,) for part in dict.fromkeys(whole[:MOST_PARTS]) if len(whole) > 1)
        return
    if len(whole) == 3:
        yield whole[1:]
    if whole[0] not in _FAMILIAR:
        yield from ((familiar, whole[0]) for familiar in _FAMILIAR)
        yield from ((whole[0], *title) for title in _TITLES)
