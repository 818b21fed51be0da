"""The lexical channel's ranking: BM25 over one scope, with admission before the cut."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from retrieval.analysis.base import AnalyzedQuery
from retrieval.context.neighbours import Links
from retrieval.index import bm25
from retrieval.index.cutting import Scored, best_per_artifact, rank
from retrieval.index.passage_index import IndexView, PassageIndex
from retrieval.index.postings import PASSAGE_BITS, Occurrences, Postings
from retrieval.index.timeline import NO_SPAN
from retrieval.query import ChannelQuery, CorpusStatistics
from retrieval.ranking import ChannelReport, Floats, Ranking
from schemas.api.search import K1, B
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
        self.token_counts = self._postings.lengths

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._postings.nbytes

    def _select(self, passages: pa.Array, wanted: NDArray[np.bool_]) -> pa.Array:
        return passages.filter(wanted)

    def _add(self, passages: pa.Array) -> None:
        self._postings.add(passages)

    def search(self, channel: Channel, terms: AnalyzedQuery, query: ChannelQuery, seq: int) -> Ranking:
        corpus = self.view(channel, seq, query.clock)
        links = self.links(corpus, query.lexical_neighbours)
        found, frequencies = self._find(corpus, terms)
        size, mean_length = corpus.size, None
        if shared := query.statistics:
            frequencies = np.array(list(map(dict(shared.frequencies).__getitem__, terms.weights)))
            size, mean_length = shared.size, shared.mean_length
        token_weights = _token_weights(terms, frequencies, size)
        found = links.shared(found) if links and len(found.passages) else found
        passages_by_word = _passages_with_each_word(terms, found)
        matches = np.zeros(len(corpus.live), np.min_scalar_type(len(passages_by_word)))
        for passages in passages_by_word:
            matches[passages] += 1
        needed = words_needed(len(terms.words), query.coverage, query.min_matched_terms)
        admitted = matches >= needed
        if self.needs_thread and not (query.wants_distribution or corpus.has_layers):
            found = found.only(admitted)  # most passages hold one word, and need no score
        scores = self._bm25(corpus, found, token_weights, links, K1, B, mean_length)

        def shortfall(passages: NDArray[np.intp]) -> str:
            return f"it holds {matches[passages].max()} of {len(terms.words)} terms, and needs {needed}"

        def matched_words(passages: NDArray[np.intp]) -> list[Sequence[str]]:
            wanted, by_passage = np.zeros(len(matches), np.bool_), defaultdict(list)
            wanted[passages] = True
            for word, with_word in zip(terms.words, passages_by_word, strict=True):
                for passage in with_word[wanted[with_word]].tolist():
                    by_passage[passage].append(word.text)
            return [by_passage[passage] for passage in passages.tolist()]

        scored = Scored(scores, admitted, shortfall, matched_words, full_score=float(token_weights.sum()))
        return rank(self, channel, corpus, self.passing(corpus, query.where), scored, query)

    def statistics(
        self, channel: Channel, terms: AnalyzedQuery, query: ChannelQuery, seq: int
    ) -> CorpusStatistics:
        corpus = self.view(channel, seq, query.clock)
        frequencies = tuple(zip(terms.weights, self._find(corpus, terms)[1].tolist(), strict=True))
        mean_length = (
            self._lengths(corpus, self.links(corpus, query.lexical_neighbours))[1] if corpus.size else 1
        )
        return CorpusStatistics(corpus.size, mean_length, frequencies)

    def search_pool(self, channel: Channel, terms: AnalyzedQuery, query: ChannelQuery, seq: int) -> Ranking:
        """Ranks the pool's artifacts with no admission, and with statistics from the pool alone."""
        pool = query.pool
        assert pool is not None
        whole = self.view(channel, seq, query.clock)
        spans, pooled = (
            np.full_like(whole.spans, NO_SPAN),
            self.timeline.heads_of(pool.artifact_ids, whole.eligible),
        )
        spans[pooled] = whole.spans[pooled]
        found, frequencies = self._find(corpus := IndexView(self, channel, spans, seq), terms)
        scores = self._bm25(
            corpus, found, _token_weights(terms, frequencies, corpus.size), None, pool.k1, pool.b
        )
        passages, size = scores.nonzero()[0], len(pool.artifact_ids)
        ranking, _ = best_per_artifact(self, channel, passages, scores[passages], scores, size)
        return ranking._replace(report=ChannelReport(size, len(ranking.artifact_ids), (), None))

    def _find(self, corpus: IndexView, terms: AnalyzedQuery) -> tuple[Occurrences, NDArray[np.intp]]:
        """Where the query's tokens occur, and how many heads hold each."""
        found = self._postings.find(list(terms.weights))
        if not corpus.sees_all_passages:
            found = found.only(corpus.live)
        tokens = found.tokens
        if corpus.has_layers:  # a head counts once, and its passages stand together
            pairs = tokens << PASSAGE_BITS | self.documents.values[found.passages]
            tokens = tokens[np.diff(pairs, prepend=-1) != 0]
        return found, np.diff(tokens.searchsorted(np.arange(len(terms.weights) + 1)))

    def _bm25(
        self,
        corpus: IndexView,
        found: Occurrences,
        token_weights: Floats,
        links: Links | None,
        k1: float,
        b: float,
        mean_length: float | None = None,
    ) -> Floats:
        """The score of every passage."""
        if not len(found.passages):
            return np.zeros(len(corpus.live))
        lengths, own_mean = self._lengths(corpus, links)
        saturations = bm25.saturation(found.counts, lengths[found.passages], mean_length or own_mean, k1, b)
        addends = token_weights[found.tokens] * saturations
        return np.asarray(np.bincount(found.passages, addends, len(lengths)))

    def _lengths(self, corpus: IndexView, links: Links | None) -> tuple[NDArray[Any], float]:
        def measured() -> tuple[NDArray[Any], float]:
            lengths = self._postings.lengths.values
            if links:
                lengths = lengths + links.received(lengths)
            return lengths, float(lengths[corpus.counted].mean()) or 1.0  # 0 if only layers have tokens

        return corpus.derived(("lengths", links), measured)


def _token_weights(terms: AnalyzedQuery, frequencies: NDArray[Any], size: int) -> Floats:
    return np.asarray(bm25.idf(frequencies, size) * list(terms.weights.values()))


def _passages_with_each_word(terms: AnalyzedQuery, found: Occurrences) -> list[NDArray[np.int64]]:
    edges = found.tokens.searchsorted(np.arange(len(terms.weights) + 1)).tolist()
    by_token = {
        token: found.passages[start:end]
        for token, start, end in zip(terms.weights, edges, edges[1:], strict=False)
    }
    return [
        reduce(np.union1d, [reduce(_in_both, [by_token[token] for token in form]) for form in word.forms])
        for word in terms.words
    ]


def _in_both(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.intersect1d(first, second, assume_unique=True) if len(first) else first
