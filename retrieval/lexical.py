"""The lexical channel's ranking: BM25 over one scope, with admission before the cut."""

import math
from functools import reduce

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from retrieval import bm25
from retrieval.analysis.base import AnalyzedQuery
from retrieval.index import NO_FILTER, PassageIndex, View
from retrieval.postings import Occurrences, Postings
from retrieval.ranking import Lookup, Ranking
from schemas.families import Channel


def words_needed(word_count: int, coverage: float, min_matched_terms: int) -> int:
    if word_count <= 2:
        return 1
    # Rounded first: 0.07 * 100 is a hair over 7 in floating point.
    return max(min_matched_terms, math.ceil(round(coverage * word_count, 9)))


class LexicalIndex(PassageIndex[pa.Array]):
    def __init__(self) -> None:
        super().__init__()
        self._postings = Postings()
        self._mean_lengths: dict[Channel, tuple[View, float]] = {}

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._postings.nbytes

    def _add(self, passages: pa.Array) -> None:
        self._postings.add(passages)

    def _mean_length(self, channel: Channel, corpus: View) -> float:
        known = self._mean_lengths.get(channel)
        if known is None or known[0] is not corpus:
            total = int(self._postings.lengths.values.sum(where=corpus.live))
            known = self._mean_lengths[channel] = corpus, total / corpus.size
        return known[1]

    def search(self, channel: Channel, query: AnalyzedQuery, lookup: Lookup, seq: int) -> Ranking:
        corpus = self.view(channel, seq)  # unfiltered: filters do not change the statistics
        found = self._postings.find(list(query.weights))
        if corpus.size < len(corpus.live):
            live = corpus.live[found.passages]
            found = Occurrences(found.tokens[live], found.passages[live], found.counts[live])
        if not len(found.passages):
            return Ranking()

        lengths = self._postings.lengths.values
        holders = np.bincount(found.tokens, minlength=len(query.weights))
        token_weights = bm25.idf(holders, corpus.size) * list(query.weights.values())
        mean_length = self._mean_length(channel, corpus)
        shares = token_weights[found.tokens] * bm25.saturation(
            found.counts, lengths[found.passages], mean_length
        )
        scores = np.bincount(found.passages, shares, len(lengths))

        needed = words_needed(len(query.words), lookup.coverage, lookup.min_matched_terms)
        admitted = _words_held(query, found.passages, holders, len(lengths)) >= needed
        if lookup.filter != NO_FILTER:
            admitted &= self.view(channel, seq, lookup.filter).live
        passages = admitted.nonzero()[0]
        return self.fold(passages, scores[passages], lookup.depth)


def _words_held(
    query: AnalyzedQuery, passages: NDArray[np.int64], holders: NDArray[np.intp], passage_count: int
) -> NDArray[np.intp]:
    """How many of the query's words each passage holds. `passages` lists each token's holders in turn."""
    if [word.forms for word in query.words] == [((token,),) for token in query.weights]:  # a token per word
        return np.bincount(passages, minlength=passage_count)
    ends = holders.cumsum().tolist()
    holding = {
        token: passages[start:end] for token, start, end in zip(query.weights, [0, *ends], ends, strict=False)
    }
    holding_words = [passages[:0]]
    for word in query.words:
        holding_forms = [reduce(_in_both, [holding[token] for token in form]) for form in word.forms]
        holding_words.append(reduce(np.union1d, holding_forms))
    return np.bincount(np.concatenate(holding_words), minlength=passage_count)


def _in_both(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.intersect1d(first, second, assume_unique=True) if len(first) else first
