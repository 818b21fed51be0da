"""The analyzers that this process knows, by version: the released ones, and users' variants of them."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import orjson

from retrieval.analysis.base import Analyzer
from retrieval.analysis.normalization import fold_width_and_accents, simplified, straighten_apostrophes
from retrieval.analysis.phrases import WithPhrases
from retrieval.analysis.plain import PlainAnalyzer
from retrieval.analysis.scripts import HAN, HAN_SUPPLEMENT
from retrieval.analysis.segmenter import STOCK_SEGMENTER, Segmenter
from retrieval.analysis.standard import StandardAnalyzer
from retrieval.analysis.stop_words import STOP_WORDS
from retrieval.analysis.tolerant import TolerantAnalyzer
from schemas.settings.analyzers import AnalyzerSettings

CURRENT_VERSIONS: dict[str, str] = {"standard": "standard-2", "plain": "plain-1"}

RELEASED: dict[str, type[StandardAnalyzer | PlainAnalyzer]] = {
    "standard-1": StandardAnalyzer,
    "standard-2": TolerantAnalyzer,
    "plain-1": PlainAnalyzer,
}
_HAN_WORD = re.compile(f"[{HAN}{HAN_SUPPLEMENT}]+")
# A version is a digest of its definition, so all stores and settings can share this.
_known: dict[str, Analyzer] = {version: analyzer(version) for version, analyzer in RELEASED.items()}


def is_known(version: str) -> bool:
    return version in _known


def is_outdated(version: str) -> bool:
    """Whether a later release of its analyzer, or of the one that it extends, exists."""
    return (base := version.partition("+")[0]) in RELEASED and base not in CURRENT_VERSIONS.values()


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
    phrases: Sequence[str] = ()
    """The dictionary's other entries."""

    @classmethod
    def of(cls, settings: AnalyzerSettings) -> Self:
        def folded(word: str) -> str:
            word = fold_width_and_accents(word)
            return simplified(word) if settings.extends == "standard" else word

        stop_words = {straighten_apostrophes(word.casefold()) for word in settings.stop_words}
        stop_words.update(list(map(folded, stop_words)))
        entries = {folded(word): count for word, count in settings.dictionary.items()}
        # A stop word is only dropped if it is cut out as a word.
        words = dict.fromkeys(folded(word) for word in stop_words if len(word) > 1) | entries
        han = {word: count for word, count in words.items() if _HAN_WORD.fullmatch(word)}
        return cls(CURRENT_VERSIONS[settings.extends], han, sorted(stop_words), sorted(entries.keys() - han))

    def upgraded(self) -> Self:
        """The same words, on the current version of its base."""
        words = {simplified(word): count for word, count in self.words.items()}
        stop_words = sorted({*self.stop_words, *map(simplified, self.stop_words)})
        return self._replace(
            base=CURRENT_VERSIONS[self.base.partition("-")[0]], words=words, stop_words=stop_words
        )

    @classmethod
    def decode(cls, body: str) -> Self:
        return cls(**orjson.loads(body))

    def encode(self) -> bytes:
        # Without phrases it stays as format 1 had it, since its digest is the version.
        fields = {name: value for name, value in self._asdict().items() if value or name != "phrases"}
        return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)

    def define(self) -> str:
        """Make it known to `load_analyzer`, and return its version."""
        if not (self.words or self.stop_words or self.phrases):
            return self.base
        version = f"{self.base}+{hashlib.sha256(self.encode()).hexdigest()[:16]}"
        if version not in _known:
            segmenter = Segmenter(self.words) if self.words else STOCK_SEGMENTER
            analyzer = RELEASED[self.base](version, segmenter, STOP_WORDS.union(self.stop_words))
            _known[version] = WithPhrases(analyzer, self.phrases) if self.phrases else analyzer
        return version
