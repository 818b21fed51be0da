"""Telling which of a scope's authors a query names."""

import re
from collections import defaultdict

from retrieval.analysis.normalization import fold_width_and_accents
from retrieval.analysis.scripts import CJK
from retrieval.analysis.stop_words import STOP_WORDS
from retrieval.index.sizes import entry_bytes

_UNIT = re.compile(rf"[{CJK}]|[^\W_{CJK}]+")
"""A word, or one character of a script without spaces."""
CONTAINER_BYTES_PER_NAME = 340  # its two lists and its set


def _units(text: str) -> list[str]:
    return _UNIT.findall(fold_width_and_accents(text))


class Authors:
    def __init__(self) -> None:
        self.nbytes = 0
        self._numbers: dict[str, int] = {}
        self._by_whole_name: defaultdict[str, list[int]] = defaultdict(list)  # units joined by spaces
        self._by_first_name: defaultdict[str, list[int]] = defaultdict(list)
        self._name_lengths: defaultdict[str, set[int]] = defaultdict(set)  # by the name's first unit

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = len(self._numbers)
            self.nbytes += entry_bytes(name)
            if units := [unit.casefold() for unit in _units(name)]:
                self._by_whole_name[whole := " ".join(units)].append(self._numbers[name])
                self.nbytes += entry_bytes(whole) + entry_bytes(units[0]) + CONTAINER_BYTES_PER_NAME
                self._by_first_name[units[0]].append(self._numbers[name])
                self._name_lengths[units[0]].add(len(units))
        return self._numbers[name]

    def named_in(self, query: str) -> list[int]:
        """The authors that the query names: in full in any letter case, or else by a capitalised first name."""
        if not self._numbers:
            return []
        spelled = _units(query)
        units = tuple(map(str.casefold, spelled))
        named: set[int] = set()
        for start, (unit, spelling) in enumerate(zip(units, spelled, strict=True)):
            lengths = self._name_lengths.get(unit)
            if not lengths:
                continue
            # Alone, `will` or `明` is more likely a word than a name.
            is_name = len(unit) > 1 and (unit not in STOP_WORDS or (spelling.istitle() and start > 0))
            names = (units[start : start + length] for length in lengths if length > 1 or is_name)
            whole = [number for name in names for number in self._by_whole_name.get(" ".join(name), ())]
            named.update(whole or (self._by_first_name[unit] if is_name and spelling.istitle() else ()))
        return sorted(named)
