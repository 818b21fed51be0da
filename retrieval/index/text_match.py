"""One query against one view of a lexical index: its scores, and which passages hold its words."""

from collections.abc import Sequence

import numpy as np

from retrieval.analysis.base import ADMITTING_CREDIT, AnalyzedQuery
from retrieval.context.neighbours import NO_LINKS, Links
from retrieval.index import bm25, sweep
from retrieval.index.matching import ways_of, words_held
from retrieval.index.postings import NO_OWNERS, Occurrences, Postings
from retrieval.index.views import IndexView
from retrieval.kernels import Bools, Floats, Ints, Longs
from retrieval.query import CorpusStatistics
from schemas.api.search import K1, B

COMMON_SHARE, FEWEST_COMMON = 1 / 4, 100  # of the passages, from which a token is not lent
FEWEST_SWEPT, LEAST_SHARE_SWEPT = 2000, 1 / 16  # postings, and their share of the places


class TextMatch:
    """Where one query's tokens and words occur in one view, and what they weigh."""

    def __init__(
        self,
        postings: Postings,
        documents: Ints,
        corpus: IndexView,
        links: Links | None,
        terms: AnalyzedQuery,
        shared: CorpusStatistics | None = None,
    ) -> None:
        self.corpus, self.links, self.words = corpus, links or NO_LINKS, terms.words
        self._parts = NO_LINKS.parts if corpus.is_one_each else self.links.parts  # none to look at is quicker
        weights, ways = ways_of(terms, postings)
        self.tokens = list(weights)
        owners = documents if corpus.has_layers else NO_OWNERS  # a topic's chunks each count
        self.found, self.frequencies = postings.find(self.tokens, corpus.live, owners)
        self.held = words_held(ways, self.found)
        self.most_lenders = float(max(FEWEST_COMMON, COMMON_SHARE * corpus.live_count))
        key = "lengths", id(links)  # the view keeps its links alive
        self._lengths, self.mean_length = corpus.derived(key, lambda: _lengths(postings, corpus, links))
        self.size, frequencies = corpus.size, self.frequencies
        if shared:
            self.size, self.mean_length, pooled = shared.size, shared.mean_length, dict(shared.frequencies)
            frequencies = np.array([pooled.get(token, 0) for token in self.tokens], np.int64)
        multipliers = np.fromiter(weights.values(), np.float64, len(weights))
        self.weights = bm25.Weighted(
            *bm25.weigh(multipliers, frequencies, self.size, *ways, ADMITTING_CREDIT)
        )

    def scores(self, within: Bools, k1: float = K1, b: float = B) -> Floats:
        """Of every passage, counting what the passages `within` hold."""
        links, scores = self.links, np.zeros(len(within))
        room = np.zeros(len(within))  # apart, so that whoever keeps the scores does not keep it
        lending = links.places, links.occupants, links.offsets, links.weights
        saturation = self._lengths, k1 * (1 - b), k1 * b / self.mean_length
        for multipliers, terms in ((self.weights.tokens, self.found), (self.weights.variants, self.held)):
            arguments = multipliers, self.most_lenders, *terms, terms is self.held, *saturation, *lending
            if is_swept := within is self.corpus.live and self._is_worth_a_sweep(terms):
                sweep.add_scores_of_placed(scores, *arguments)
            if not is_swept or np.count_nonzero(links.places >= 0) < self.corpus.live_count:
                bm25.add_scores(scores, room, *arguments, self._parts, within, is_swept)
        return scores

    def _is_worth_a_sweep(self, terms: Occurrences) -> bool:
        fewest = max(FEWEST_SWEPT, LEAST_SHARE_SWEPT * len(self.links.occupants))
        if self.links is NO_LINKS or len(terms.counts) < fewest:
            return False
        return terms is self.found or bool(np.count_nonzero(terms.counts < 1) >= fewest)

    def holds_enough(self, needed: int) -> Bools:
        """Whether each passage holds or is lent that many words."""
        if needed != 1:
            return self.counts() >= needed
        arguments = *self.held, *self.links[:4]
        return sweep.reached(len(self._lengths), ADMITTING_CREDIT, self.most_lenders, *arguments)

    def counts(self) -> Ints:
        """How many words each passage holds or is lent."""
        matches, links = np.zeros(len(self._lengths), np.int32), self.links
        arguments = *self.held, links.places, links.occupants, self._parts, links.offsets
        bm25.count_matches(matches, ADMITTING_CREDIT, self.most_lenders, *arguments)
        return matches

    def words_in(self, passages: Longs) -> list[Sequence[str]]:
        """For each, the words that it holds or is lent."""
        by_passage: list[list[str]] = [[] for _ in passages]
        around, (edges, holders, credits) = self.links.around(passages, self.links.offsets), self.held
        for word, start, end in zip(self.words, edges.tolist(), edges[1:].tolist(), strict=False):
            if len(own := holders[start:end][credits[start:end] >= ADMITTING_CREDIT]):
                lenders = around if len(own) <= self.most_lenders else around[:, :1]
                for at in np.flatnonzero(np.isin(lenders, own).any(axis=1)).tolist():
                    by_passage[at].append(word.text)
        return list(by_passage)


def _lengths(postings: Postings, corpus: IndexView, links: Links | None) -> tuple[Floats, float]:
    own = postings.lengths.values
    lengths = links.with_received(own) if links else own.astype(np.float64)
    total = float(lengths[corpus.counted].sum())
    return lengths, total / corpus.size if total else 1.0  # 0 if only layers have tokens
