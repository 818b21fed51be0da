"""The analyzers that this process knows, by version: the released ones, and users' variants of them."""

import hashlib
import re
from typing import NamedTuple, Self

import orjson

from retrieval.analysis.base import Analyzer
from retrieval.analysis.normalization import fold_width_and_accents, straighten_apostrophes
from retrieval.analysis.plain import PlainAnalyzer
from retrieval.analysis.scripts import HAN, HAN_SUPPLEMENT
from retrieval.analysis.segmenter import STOCK_SEGMENTER, Segmenter
from retrieval.analysis.standard import StandardAnalyzer
from retrieval.analysis.stop_words import STOP_WORDS
from schemas.settings.analyzers import AnalyzerSettings

CURRENT_VERSIONS: dict[str, str] = {"standard": "standard-1", "plain": "plain-1"}

_RELEASED: dict[str, type[StandardAnalyzer | PlainAnalyzer]] = {
    "standard-1": StandardAnalyzer,
    "plain-1": PlainAnalyzer,
}
_HAN_WORD = re.compile(f"[{HAN}{HAN_SUPPLEMENT}]+")
# A version is a digest of its definition, so all stores and settings can share this.
_known: dict[str, Analyzer] = {version: analyzer(version) for version, analyzer in _RELEASED.items()}


def is_known(version: str) -> bool:
    return version in _known


def load_analyzer(version: str) -> Analyzer:
    """The analyzer of that version, which threads may share."""
    if version not in _known:
        raise ValueError(f"unknown analyzer version {version!r}; known versions: {', '.join(_known)}")
    return _known[version]


class Definition(NamedTuple):
    """A released analyzer with a user's words. Its JSON is part of the storage format."""

    base: str
    words: dict[str, int | None]
    """Han words, each with its frequency if the user gave one."""
    stop_words: list[str]

    @classmethod
    def of(cls, settings: AnalyzerSettings) -> Self:
        stop_words = {straighten_apostrophes(word.casefold()) for word in settings.stop_words}
        stop_words.update(list(map(fold_width_and_accents, stop_words)))
        # A stop word is only dropped if it is cut out as a word.
        given = dict.fromkeys(word for word in stop_words if len(word) > 1) | settings.dictionary
        words = {fold_width_and_accents(word): count for word, count in given.items()}
        han = {word: count for word, count in words.items() if _HAN_WORD.fullmatch(word)}
        return cls(CURRENT_VERSIONS[settings.extends], han, sorted(stop_words))

    @classmethod
    def decode(cls, body: str) -> Self:
        return cls(**orjson.loads(body))

    def encode(self) -> bytes:
        return orjson.dumps(self._asdict(), option=orjson.OPT_SORT_KEYS)

    def define(self) -> str:
        """Make it known to `load_analyzer`, and return its version."""
        if not (self.words or self.stop_words):
            return self.base
        version = f"{self.base}+{hashlib.sha256(self.encode()).hexdigest()[:16]}"
        if version not in _known:
            segmenter = Segmenter(self.words) if self.words else STOCK_SEGMENTER
            _known[version] = _RELEASED[self.base](version, segmenter, STOP_WORDS.union(self.stop_words))
        return version
