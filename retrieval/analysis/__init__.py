"""Text to tokens, for documents and queries. Stored tokens name their version, so released ones stay."""

from retrieval.analysis.base import AnalyzedQuery, Analyzer, Word
from retrieval.analysis.versions import (
    CURRENT_VERSIONS,
    RELEASED,
    Definition,
    is_known,
    is_outdated,
    load_analyzer,
)

__all__ = [
    "CURRENT_VERSIONS",
    "RELEASED",
    "AnalyzedQuery",
    "Analyzer",
    "Definition",
    "Word",
    "is_known",
    "is_outdated",
    "load_analyzer",
]
