"""The analyzer `standard-1`: sorts text by script, then applies `compounds` or `unspaced` to each run."""

import re
from collections.abc import Iterator

from retrieval.analysis import scripts
from retrieval.analysis.base import AnalyzedQuery
from retrieval.analysis.compounds import compound_pattern, compound_term, compound_tokens, split_alternatives
from retrieval.analysis.memo import Memo
from retrieval.analysis.normalization import fold_width_and_accents, straighten_apostrophes
from retrieval.analysis.quotes import split_at_quotes
from retrieval.analysis.segmenter import STOCK_SEGMENTER, Segmenter
from retrieval.analysis.stop_words import STOP_WORDS
from retrieval.analysis.terms import Term, combine, single_token_term
from retrieval.analysis.unspaced import han_query_words, run_terms, run_tokens

_HAN = scripts.HAN + scripts.HAN_SUPPLEMENT
_OTHER_UNSPACED = (scripts.HIRAGANA, scripts.KATAKANA, scripts.HANGUL, scripts.SOUTHEAST_ASIAN)
_RUN = re.compile(
    rf"({compound_pattern(excluded=_HAN + ''.join(_OTHER_UNSPACED))})"
    rf"|([{_HAN}]+)"
    rf"|({'|'.join(f'[{script}]+' for script in _OTHER_UNSPACED)})"
    rf"|([{scripts.EMOJI}]|[{scripts.FLAG_LETTERS}]{{2}})"
)

# A chunk is what stands between spaces. Short ones repeat, so their analysis is cached.
_CACHED_BYTES = 6 * 2**20  # for documents, and as much for queries
_LONGEST_CACHED_ASCII = 24  # characters
_LONGEST_CACHED_OTHER = 8  # fewer, as each Han character makes several tokens

# Spelled exactly so, these are a country and a name rather than function words.
_PROPER_NOUNS = frozenset({"US", "Will"})


class StandardAnalyzer:
    def __init__(
        self, version: str, segmenter: Segmenter = STOCK_SEGMENTER, stop_words: frozenset[str] = STOP_WORDS
    ) -> None:
        self.version = version
        self._segmenter = segmenter
        self._stop_words = stop_words
        self._cached_tokens = Memo(self._chunk_tokens, _bytes_of_tokens, _CACHED_BYTES)
        self._cached_terms: Memo[tuple[str, bool], tuple[Term, ...]] = Memo(
            lambda key: self._chunk_terms(*key), _bytes_of_terms, _CACHED_BYTES
        )

    def tokens(self, text: str) -> list[str]:
        return self._folded_tokens(straighten_apostrophes(fold_width_and_accents(text)))

    def _folded_tokens(self, text: str) -> list[str]:
        tokens: list[str] = []
        for chunk in text.split():
            cacheable = _is_cacheable(chunk)
            tokens += self._cached_tokens[chunk] if cacheable else self._chunk_tokens(chunk)
        return tokens

    def query(self, text: str) -> AnalyzedQuery:
        text = fold_width_and_accents(text)
        if text.startswith("Will ") and text.endswith("?"):
            text = "w" + text[1:]  # the verb that opens a question
        return combine(self._folded_terms(text))

    def _folded_terms(self, text: str) -> list[Term]:
        terms: list[Term] = []
        for stretch, quoted in split_at_quotes(text):
            for chunk in straighten_apostrophes(stretch).split():
                cacheable = _is_cacheable(chunk)
                terms += self._cached_terms[chunk, quoted] if cacheable else self._chunk_terms(chunk, quoted)
        return terms

    def _chunk_tokens(self, chunk: str) -> tuple[str, ...]:
        tokens: list[str] = []
        for compound, han, other_unspaced, emoji in _RUN.findall(chunk):
            if compound:
                for word in split_alternatives(compound):
                    tokens += compound_tokens(word)
            elif han:
                tokens += run_tokens(han, self._segmenter.cut(han))
            elif other_unspaced:
                tokens += run_tokens(other_unspaced, [other_unspaced])
            else:
                tokens.append(emoji)
        return tuple(tokens)

    def _chunk_terms(self, chunk: str, quoted: bool) -> tuple[Term, ...]:
        stop_words = frozenset() if quoted else self._stop_words
        terms: list[Term] = []
        for compound, han, other_unspaced, emoji in _RUN.findall(chunk):
            if compound:
                terms += self._compound_terms(compound, stop_words)
            elif han:
                terms += self._run_terms(han_query_words(han, self._segmenter, self._stop_words), stop_words)
            elif other_unspaced:
                terms += self._run_terms([other_unspaced], stop_words)
            else:
                terms.append(single_token_term(emoji, emoji))
        return tuple(terms)

    def _compound_terms(self, compound: str, stop_words: frozenset[str]) -> Iterator[Term]:
        for word in split_alternatives(compound):
            if (word in _PROPER_NOUNS or word.casefold() not in stop_words) and (term := compound_term(word)):
                yield term

    def _run_terms(self, words: list[str], stop_words: frozenset[str]) -> Iterator[Term]:
        return run_terms(words, stop_words)


def _bytes_of_tokens(tokens: tuple[str, ...]) -> int:
    """Measured, with the chunk and its slot."""
    return 160 + 80 * len(tokens)


def _bytes_of_terms(terms: tuple[Term, ...]) -> int:
    return 220 + sum(440 + 140 * len(term.weights) + 200 * len(term.word.variants) for term in terms)


def _is_cacheable(chunk: str) -> bool:
    return len(chunk) <= (_LONGEST_CACHED_ASCII if chunk.isascii() else _LONGEST_CACHED_OTHER)
