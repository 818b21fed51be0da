"""Text to tokens, for documents and queries. Stored tokens name their version, so released ones stay."""

from retrieval.analysis.base import AnalyzedQuery, Analyzer, Word
from retrieval.analysis.versions import CURRENT_VERSIONS, Definition, is_known, load_analyzer

__all__ = ["CURRENT_VERSIONS", "AnalyzedQuery", "Analyzer", "Definition", "Word", "is_known", "load_analyzer"]
