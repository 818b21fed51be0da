"""The lexical channel's ranking: BM25 over one scope, with admission before the cut."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from retrieval.analysis.base import QUESTION_TOKEN, AnalyzedQuery
from retrieval.context.neighbours import NO_LINKS, NOBODY, Links
from retrieval.context.priors import priors_for
from retrieval.index.coverage import COVERAGES, coverages, has_a_subject, shares_of, subject_weights
from retrieval.index.cutting import best_per_artifact, list_scores, rank
from retrieval.index.hashing import Strings
from retrieval.index.leaders import Leaders
from retrieval.index.passage_index import PassageIndex
from retrieval.index.postings import Postings
from retrieval.index.scoring import Moments, Scored
from retrieval.index.sizes import deep_bytes
from retrieval.index.text_match import TextMatch
from retrieval.index.timeline import NO_SPAN
from retrieval.index.views import IndexView, Listing
from retrieval.kernels import Bools, Floats, Longs
from retrieval.query import ChannelQuery, CorpusStatistics, Window
from retrieval.ranking import ChannelReport, Measurements, Ranking
from schemas.families import Channel

NEXT = np.array([1])


def words_needed(word_count: int, coverage: float, min_matched_terms: int) -> int:
    if word_count <= 2:
        return 1
    # Rounded first: 0.07 * 100 is a hair over 7 in floating point.
    return max(min_matched_terms, math.ceil(round(coverage * word_count, 9)))


class _Searched(NamedTuple):
    subject: tuple[object, ...]
    match: TextMatch
    scores: Floats

    @property
    def nbytes(self) -> int:
        return deep_bytes((self.scores, self.match.found, self.match.held))


class LexicalIndex(PassageIndex[pa.Array]):
    def __init__(self, unsearched_opening: str | None = None) -> None:
        """A passage's first token is no search term if it is `unsearched_opening`."""
        super().__init__()
        self.postings = Postings(unsearched_opening)
        self.token_counts = self.postings.lengths
        self._last: _Searched | None = None  # for its second call, if that comes before another search

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.postings.nbytes

    @property
    def view_bytes(self) -> int:
        return super().view_bytes + (last.nbytes if (last := self._last) else 0)

    def _select(self, passages: pa.Array, wanted: Bools) -> pa.Array:
        return passages.filter(wanted)

    def _add(self, passages: pa.Array) -> None:
        self.postings.add(Strings.in_column(passages))
        self._last = None

    def holding(self, tokens: Sequence[str], view: IndexView) -> Bools:
        held, documents = np.zeros(len(self.timeline), np.bool_), self.documents.values
        held[documents.take(self.postings.find(tokens, view.live)[0].passages)] = True
        return held

    def search(self, channel: Channel, terms: AnalyzedQuery, query: ChannelQuery, seq: int) -> Ranking:
        corpus = self.view(channel, seq, query.clock)
        subject = corpus, terms, query.lexical_neighbours, query.statistics
        if query.distribution_ids:
            listing = corpus.listing(self.timeline.heads_of(query.distribution_ids, corpus.eligible))
            if (last := self._last) and last.subject == subject:
                match, scores = last.match, last.scores
            else:
                match = self._match(*subject)
                scores = match.scores(self._in_threads_of(listing, corpus))
            return list_scores(self, corpus, listing, self._scored(match, query, scores), query)
        searched, match = self.passing(corpus, query.where), self._match(*subject)
        scores = match.scores(corpus.live)
        self._last = _Searched(subject, match, scores) if self.is_large and query.wants_distribution else None
        return rank(
            self, channel, corpus, searched, self._scored(match, query, scores, searched.passages), query
        )

    def _match(
        self,
        corpus: IndexView,
        terms: AnalyzedQuery,
        window: Window = (),
        shared: CorpusStatistics | None = None,
    ) -> TextMatch:
        return TextMatch(self.postings, self.documents.values, corpus, corpus.links(window), terms, shared)

    def _in_threads_of(self, listing: Listing, corpus: IndexView) -> Bools:
        """The passages that these documents' scores and signals depend on."""
        contexts = self.timeline.contexts
        threads = np.unique(contexts.threads.values.take(listing.documents))
        documents = contexts.in_threads(threads[threads >= 0])
        within = np.zeros(len(corpus.live), np.bool_)
        within[listing.passages] = within[corpus.listing(documents).passages] = True
        return within

    def _scored(
        self, match: TextMatch, query: ChannelQuery, scores: Floats, passing: Bools | None = None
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

    def _signals(self, match: TextMatch, shares: Floats, scores: Floats, passages: Longs) -> Measurements:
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
        match = self._match(corpus, terms, query.lexical_neighbours)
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
        scores = self._match(corpus, terms).scores(corpus.live, pool.k1, pool.b)
        passages, size = scores.nonzero()[0], len(pool.artifact_ids)
        candidates, _ = best_per_artifact(
            self, channel, Leaders(self, passages, scores[passages]), scores, size
        )
        return Ranking(*candidates, report=ChannelReport(size, len(candidates[0]), (), None))
