"""Dictionary entries that the segmenter cannot keep whole: those with a space, or with letters that are not Han."""

import re
from collections.abc import Iterable, Iterator

from retrieval.analysis.base import VARIANT_MARK, AnalyzedQuery, Analyzer, Word
from retrieval.analysis.normalization import fold_width_and_accents, simplified
from retrieval.analysis.scripts import CJK
from retrieval.analysis.stemming import stem

_UNIT = re.compile(rf"[{CJK}]|\d+|[^\W\d_{CJK}]+[+#]*|[,;!?。、\n]|\.\s")
"""A character of a script without spaces, a number, a word, or what ends a phrase."""


class WithPhrases:
    """Adds a token for each entry that a text holds, however it is spaced, hyphenated or capitalised."""

    def __init__(self, analyzer: Analyzer, entries: Iterable[str]) -> None:
        self.version = analyzer.version
        self._analyzer = analyzer
        self._entries = {units: entry for entry in entries if (units := _units(entry))}
        self._beginnings = {units[:count] for units in self._entries for count in range(1, len(units) + 1)}

    def tokens(self, text: str) -> list[str]:
        return [*self._analyzer.tokens(text), *map(_token, self._found(text))]

    def query(self, text: str) -> AnalyzedQuery:
        words, weights = self._analyzer.query(text)
        for units in dict.fromkeys(self._found(text)):
            entry, token = self._entries[units], _token(units)
            parts = self._analyzer.query(entry).words
            # The entry stands for its parts, which then only add to the score.
            taken = {part.forms[0] for part in parts}
            words = (*(word for word in words if word.forms[0] not in taken), Word(entry, ((token,),)))
            weights = weights | {token: float(len(parts) or 1)}
        return AnalyzedQuery(words, weights)

    def _found(self, text: str) -> Iterator[tuple[str, ...]]:
        units = _units(text)
        for start in range(len(units)):
            for end in range(start + 1, len(units) + 1):
                if units[start:end] not in self._beginnings:
                    break
                if units[start:end] in self._entries:
                    yield units[start:end]


def _units(text: str) -> tuple[str, ...]:
    return tuple(
        stem(unit.strip() or ",")
        for unit in _UNIT.findall(simplified(fold_width_and_accents(text)).casefold())
    )


def _token(units: tuple[str, ...]) -> str:
    return f"{VARIANT_MARK}[{'_'.join(units)}]"
