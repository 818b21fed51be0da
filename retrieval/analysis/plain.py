"""The `plain` analyzer: case-folded words and jieba's words, matched exactly."""

import re

from retrieval.analysis.base import AnalyzedQuery
from retrieval.analysis.normalization import compose, straighten_apostrophes
from retrieval.analysis.quotes import split_at_quotes
from retrieval.analysis.scripts import HAN, word_pattern
from retrieval.analysis.segmenter import STOCK_SEGMENTER, Segmenter
from retrieval.analysis.stop_words import STOP_WORDS
from retrieval.analysis.terms import combine, single_token_term

_RUN = re.compile(rf"([{HAN}]+)|({word_pattern(excluded=HAN)})")


class PlainAnalyzer:
    def __init__(
        self, version: str, segmenter: Segmenter = STOCK_SEGMENTER, stop_words: frozenset[str] = STOP_WORDS
    ) -> None:
        self.version = version
        self._segmenter = segmenter
        self._stop_words = stop_words

    def tokens(self, text: str) -> list[str]:
        tokens: list[str] = []
        for han, word in _RUN.findall(straighten_apostrophes(compose(text).casefold())):
            if han:
                tokens += self._segmenter.cut(han)
            else:
                tokens.append(word)
        return tokens

    def query(self, text: str) -> AnalyzedQuery:
        return combine(
            single_token_term(token, token)
            for stretch, quoted in split_at_quotes(compose(text))
            for token in self.tokens(stretch)
            if quoted or token not in self._stop_words
        )
