"""The lexical channel's ranking: BM25 over one scope, with admission before the cut."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from retrieval.analysis.base import ADMITTING_CREDIT, QUESTION_TOKEN, AnalyzedQuery
from retrieval.context.neighbours import NO_LINKS, NOBODY, Links
from retrieval.context.priors import priors_for
from retrieval.index import bm25, sweep
from retrieval.index.coverage import COVERAGES, coverages, has_a_subject, shares_of, subject_weights
from retrieval.index.cutting import best_per_artifact, list_scores, rank
from retrieval.index.hashing import Strings
from retrieval.index.leaders import Leaders
from retrieval.index.matching import ways_of, words_held
from retrieval.index.passage_index import PassageIndex
from retrieval.index.postings import NO_OWNERS, Occurrences, Postings
from retrieval.index.scoring import Moments, Scored
from retrieval.index.timeline import NO_SPAN
from retrieval.index.views import IndexView, Listing
from retrieval.kernels import Bools, Floats, Ints, Longs
from retrieval.query import ChannelQuery, CorpusStatistics
from retrieval.ranking import ChannelReport, Measurements, Ranking
from schemas.api.search import K1, B
from schemas.families import Channel

COMMON_SHARE, FEWEST_COMMON = 1 / 4, 100  # of the passages, from which a token is not lent
FEWEST_SWEPT, LEAST_SHARE_SWEPT = 2000, 1 / 16  # postings, and their share of the places
NEXT = np.array([1])


def words_needed(word_count: int, coverage: float, min_matched_terms: int) -> int:
    if word_count <= 2:
        return 1
    # Rounded first: 0.07 * 100 is a hair over 7 in floating point.
    return max(min_matched_terms, math.ceil(round(coverage * word_count, 9)))


class LexicalIndex(PassageIndex[pa.Array]):
    def __init__(self, unsearched_opening: str | None = None) -> None:
        """A passage's first token is no search term if it is `unsearched_opening`."""
        super().__init__()
        self.postings = Postings(unsearched_opening)
        self.token_counts = self.postings.lengths

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.postings.nbytes

    def _select(self, passages: pa.Array, wanted: Bools) -> pa.Array:
        return passages.filter(wanted)

    def _add(self, passages: pa.Array) -> None:
        self.postings.add(Strings.in_column(passages))

    def holding(self, tokens: Sequence[str], view: IndexView) -> Bools:
        held, documents = np.zeros(len(self.timeline), np.bool_), self.documents.values
        held[documents.take(self.postings.find(tokens, view.live)[0].passages)] = True
        return held

    def search(self, channel: Channel, terms: AnalyzedQuery, query: ChannelQuery, seq: int) -> Ranking:
        corpus = self.view(channel, seq, query.clock)
        match = _Match(self, corpus, corpus.links(query.lexical_neighbours), terms, query.statistics)
        if query.distribution_ids:
            listing = corpus.listing(self.timeline.heads_of(query.distribution_ids, corpus.eligible))
            scored = self._scored(match, query, match.scores(self._in_threads_of(listing, corpus)))
            return list_scores(self, corpus, listing, scored, query)
        searched = self.passing(corpus, query.where)
        scored = self._scored(match, query, match.scores(corpus.live), searched.passages)
        return rank(self, channel, corpus, searched, scored, query)

    def _in_threads_of(self, listing: Listing, corpus: IndexView) -> Bools:
        """The passages that these documents' scores and signals depend on."""
        contexts = self.timeline.contexts
        threads = np.unique(contexts.threads.values.take(listing.documents))
        documents = contexts.in_threads(threads[threads >= 0])
        within = np.zeros(len(corpus.live), np.bool_)
        within[listing.passages] = within[corpus.listing(documents).passages] = True
        return within

    def _scored(
        self, match: _Match, query: ChannelQuery, scores: Floats, passing: Bools | None = None
    ) -> Scored:
        """Only what is `passing` can be admitted."""
        corpus, words, documents = match.corpus, match.words, self.documents.values
        needed = words_needed(len(words), query.coverage, query.min_matched_terms)
        has_subject, measure = True, None
        if query.wants_signals:
            idfs = match.weights.words.tolist()
            subject = subject_weights(words, idfs, framing := self._framing(query))
            has_subject = not framing or has_a_subject(words, subject)
            shares = shares_of(words, subject if any(subject) else idfs, match.size)

            def measure(passages: Longs) -> Measurements:
                return self._signals(match, shares, scores, passages)

        admitted = np.empty(0, np.int64)
        if passing is not None:
            is_admitted = match.holds_enough(needed)
            if not has_subject:
                is_admitted |= self._of_the_author_and_date(corpus, query)
            admitted = (is_admitted & passing).nonzero()[0]
        return Scored(
            scores,
            admitted,
            lambda: Moments.of(scores, documents, corpus.live),
            lambda own: f"it holds {match.counts()[own].max()} of {len(words)} terms, and needs {needed}",
            match.words_in,
            None,
            match.weights.full_score,
            measure,
            self.postings.fingerprints.values if query.wants_signals else None,
            has_subject,
            prefers_newer=query.wants_signals,
        )

    def _framing(self, query: ChannelQuery) -> str:
        """The query's authors and dates."""
        authors = self.timeline.contexts.author_names
        mentions = authors.mentions_in(query.text).values() if "author" in dict(query.priors) else ()
        return " ".join([*mentions, *[period.text for period in query.periods]]).casefold()

    def _of_the_author_and_date(self, corpus: IndexView, query: ChannelQuery) -> Bools:
        priors = [prior for prior in priors_for(self, corpus, query) if prior.name != "length"]
        lifted = [prior.of(self.documents.values) > 0 for prior in priors]
        return np.asarray(np.logical_and.reduce(lifted) if lifted else False)

    def _signals(self, match: _Match, shares: Floats, scores: Floats, passages: Longs) -> Measurements:
        links, full_score = match.links, match.weights.full_score or 1
        rows = np.empty((len(COVERAGES) + 2, len(passages)), np.float32)
        coverages(rows, passages, shares, match.held, links, match.most_lenders, len(scores))
        if links is NO_LINKS:
            rows[3] = scores.take(passages) / full_score
            return Measurements((*COVERAGES[:3], "thread"), rows[:4])
        documents = self.documents.values.take(passages)
        threads = self.timeline.contexts.threads.values.take(documents)
        rows[-2] = links.best_in_thread(scores, passages, threads) / full_score
        rows[-1] = match.corpus.derived("answers", lambda: self._answers(match.corpus, links)).take(documents)
        return Measurements((*COVERAGES, "thread", "answers"), rows)

    def _answers(self, corpus: IndexView, links: Links) -> Bools:
        """Whether each document follows a question in its thread."""
        answers, documents = np.zeros(len(corpus.eligible), np.bool_), self.documents.values
        questions = self.postings.find([QUESTION_TOKEN], corpus.live)[0].passages
        following = links.around(questions.astype(np.int64), NEXT)[:, 1]
        answers[documents.take(following[following != NOBODY])] = True
        return answers

    def statistics(
        self, channel: Channel, terms: AnalyzedQuery, query: ChannelQuery, seq: int
    ) -> CorpusStatistics:
        corpus = self.view(channel, seq, query.clock)
        match = _Match(self, corpus, corpus.links(query.lexical_neighbours), terms)
        frequencies = tuple(zip(match.tokens, match.frequencies.tolist(), strict=True))
        return CorpusStatistics(corpus.size, match.mean_length, frequencies)

    def search_pool(self, channel: Channel, terms: AnalyzedQuery, query: ChannelQuery, seq: int) -> Ranking:
        """Ranks the pool's artifacts with no admission, and with statistics from the pool alone."""
        pool = query.pool
        assert pool is not None
        whole = self.view(channel, seq, query.clock)
        spans = np.full_like(whole.spans, NO_SPAN)
        pooled = self.timeline.heads_of(pool.artifact_ids, whole.eligible)
        spans[pooled] = whole.spans[pooled]
        corpus = IndexView(self, channel, spans, seq)
        scores = _Match(self, corpus, None, terms).scores(corpus.live, pool.k1, pool.b)
        passages, size = scores.nonzero()[0], len(pool.artifact_ids)
        candidates, _ = best_per_artifact(
            self, channel, Leaders(self, passages, scores[passages]), scores, size
        )
        return Ranking(*candidates, report=ChannelReport(size, len(candidates[0]), (), None))


class _Match:
    """Where one query's tokens and words occur in one view, and what they weigh."""

    def __init__(
        self,
        index: LexicalIndex,
        corpus: IndexView,
        links: Links | None,
        terms: AnalyzedQuery,
        shared: CorpusStatistics | None = None,
    ) -> None:
        self.corpus, self.links, self.words = corpus, links or NO_LINKS, terms.words
        self._parts = NO_LINKS.parts if corpus.is_one_each else self.links.parts  # none to look at is quicker
        weights, ways = ways_of(terms, index.postings)
        self.tokens = list(weights)
        owners = index.documents.values if corpus.has_layers else NO_OWNERS  # a topic's chunks each count
        self.found, self.frequencies = index.postings.find(self.tokens, corpus.live, owners)
        self.held = words_held(ways, self.found)
        self.most_lenders = float(max(FEWEST_COMMON, COMMON_SHARE * corpus.live_count))
        key = "lengths", id(links)  # the view keeps its links alive
        self._lengths, self.mean_length = corpus.derived(key, lambda: _lengths(index, corpus, links))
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
        links, (scores, room) = self.links, np.zeros((2, len(within)))
        lending = links.places, links.occupants, links.offsets, links.weights
        saturation = self._lengths, k1 * (1 - b), k1 * b / self.mean_length
        for multipliers, terms in ((self.weights.tokens, self.found), (self.weights.variants, self.held)):
            arguments = multipliers, self.most_lenders, *terms, terms is self.held, *saturation, *lending
            if is_swept := within is self.corpus.live and self._is_worth_a_sweep(terms):
                sweep.add_scores_of_placed(scores, *arguments)
            if not is_swept or np.count_nonzero(links.places >= 0) < self.corpus.live_count:
                bm25.add_scores(scores, room, *arguments, self._parts, within, is_swept)
        return np.asarray(scores)

    def _is_worth_a_sweep(self, terms: Occurrences) -> bool:
        fewest = max(FEWEST_SWEPT, LEAST_SHARE_SWEPT * len(self.links.occupants))
        if self.links is NO_LINKS or len(terms.counts) < fewest:
            return False
        return terms is self.found or bool(np.count_nonzero(terms.counts < 1) >= fewest)

    def holds_enough(self, needed: int) -> Bools:
        """Whether each passage holds or is lent that many words."""
        if needed != 1:
            return self.counts() >= needed
        return sweep.reached(
            len(self._lengths), ADMITTING_CREDIT, self.most_lenders, *self.held, *self.links[:4]
        )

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


def _lengths(index: LexicalIndex, corpus: IndexView, links: Links | None) -> tuple[Floats, float]:
    own = index.postings.lengths.values
    lengths = links.with_received(own) if links else own.astype(np.float64)
    total = float(lengths[corpus.counted].sum())
    return lengths, total / corpus.size if total else 1.0  # 0 if only layers have tokens
