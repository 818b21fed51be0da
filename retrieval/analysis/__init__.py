"""Text to tokens, for documents and queries. Stored tokens name their version, so released ones stay."""

from collections.abc import Callable
from functools import cache

from retrieval.analysis.base import AnalyzedQuery, Analyzer, Word
from retrieval.analysis.plain import PlainAnalyzer
from retrieval.analysis.standard import StandardAnalyzer

__all__ = ["CURRENT_VERSIONS", "AnalyzedQuery", "Analyzer", "Word", "load_analyzer"]

CURRENT_VERSIONS: dict[str, str] = {"standard": "standard-1", "plain": "plain-1"}

_RELEASED: dict[str, Callable[[str], Analyzer]] = {"standard-1": StandardAnalyzer, "plain-1": PlainAnalyzer}


@cache
def load_analyzer(version: str) -> Analyzer:
    """The analyzer of that version, which threads may share."""
    if version not in _RELEASED:
        raise ValueError(f"unknown analyzer version {version!r}; known versions: {', '.join(_RELEASED)}")
    return _RELEASED[version](version)
