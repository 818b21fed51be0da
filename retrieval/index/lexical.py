"""The lexical channel's ranking: BM25 over one scope, with admission before the cut."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from retrieval.analysis.base import ADMITTING_CREDIT, QUESTION_TOKEN, AnalyzedQuery
from retrieval.context.neighbours import Links
from retrieval.context.priors import prior_values
from retrieval.index import bm25
from retrieval.index.coverage import coverages, has_a_subject, subject_weights
from retrieval.index.cutting import Scored, best_per_artifact, rank
from retrieval.index.matching import Weighted, weighted, with_held_variants, with_variants_scored, words_held
from retrieval.index.passage_index import IndexView, PassageIndex
from retrieval.index.postings import PASSAGE_BITS, Occurrences, Postings
from retrieval.index.timeline import NO_SPAN
from retrieval.query import ChannelQuery, CorpusStatistics
from retrieval.ranking import ChannelReport, Floats, Ranking
from schemas.api.search import K1, B
from schemas.families import Channel

LEAN_TO_THE_NEWER = 1e-13  # for each record that is older


def words_needed(word_count: int, coverage: float, min_matched_terms: int) -> int:
    if word_count <= 2:
        return 1
    # Rounded first: 0.07 * 100 is a hair over 7 in floating point.
    return max(min_matched_terms, math.ceil(round(coverage * word_count, 9)))


class LexicalIndex(PassageIndex[pa.Array]):
    def __init__(self, unsearched_opening: str | None = None) -> None:
        """A passage's first token is no search term if it is `unsearched_opening`."""
        super().__init__()
        self._postings = Postings(unsearched_opening)
        self.token_counts = self._postings.lengths

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._postings.nbytes

    def _select(self, passages: pa.Array, wanted: NDArray[np.bool_]) -> pa.Array:
        return passages.filter(wanted)

    def _add(self, passages: pa.Array) -> None:
        self._postings.add(passages)

    def holding(self, tokens: Sequence[str]) -> NDArray[np.bool_]:
        held = np.zeros(len(self.timeline.artifact_ids), np.bool_)
        held[self.documents.values[self._postings.find(tokens).passages]] = True
        return held

    def search(self, channel: Channel, terms: AnalyzedQuery, query: ChannelQuery, seq: int) -> Ranking:
        corpus = self.view(channel, seq, query.clock)
        links = self.links(corpus, query.lexical_neighbours)
        terms = with_held_variants(terms, self._postings)
        found, frequencies = self._find(corpus, terms)
        size, mean_length = corpus.size, None
        if shared := query.statistics:
            pooled = dict(shared.frequencies)
            frequencies = np.array([pooled.get(token, 0) for token in terms.weights])
            size, mean_length = shared.size, shared.mean_length
        weights = weighted(terms, frequencies, size)
        held = words_held(terms, found)
        found = with_variants_scored(terms, found, held)
        admitting = (
            held.where(held.counts >= ADMITTING_CREDIT)
            if held.counts.min(initial=1) < ADMITTING_CREDIT
            else held
        )
        if links:
            found, admitting = links.shared(found), links.whereabouts(admitting)
        matches = np.bincount(admitting.passages, minlength=len(corpus.live))
        needed = words_needed(len(terms.words), query.coverage, query.min_matched_terms)
        admitted = matches >= needed
        if self.needs_thread and not (query.wants_distribution or query.fills or corpus.has_layers):
            found = found.only(admitted)  # most passages hold one word, and need no score
        scores = self._bm25(corpus, found, weights.multipliers, links, K1, B, mean_length)

        def shortfall(passages: NDArray[np.intp]) -> str:
            return f"it holds {matches[passages].max()} of {len(terms.words)} terms, and needs {needed}"

        def matched_words(passages: NDArray[np.intp]) -> list[Sequence[str]]:
            wanted, by_passage = np.zeros(len(matches), np.bool_), defaultdict(list)
            wanted[passages] = True
            words, holders, _ = admitting.only(wanted)
            for word, passage in zip(words.tolist(), holders.tolist(), strict=True):
                by_passage[passage].append(terms.words[word].text)
            return [by_passage[passage] for passage in passages.tolist()]

        scored = Scored(scores, admitted, shortfall, matched_words, full_score=weights.full_score)
        if query.wants_signals:
            scored = self._with_signals(
                scored, corpus, query, terms, weights, held, admitting if links else None, size
            )
        return rank(self, channel, corpus, self.passing(corpus, query.where), scored, query)

    def _with_signals(
        self,
        scored: Scored,
        corpus: IndexView,
        query: ChannelQuery,
        terms: AnalyzedQuery,
        weights: Weighted,
        held: Occurrences,
        around: Occurrences | None,
        size: int,
    ) -> Scored:
        contexts, documents = self.timeline.contexts(), self.documents.values
        mentions = (
            contexts.author_names.mentions_in(query.text).values() if "author" in dict(query.priors) else ()
        )
        framing = " ".join([*mentions, *(period.text for period in query.periods)]).casefold()
        subject = subject_weights(terms.words, weights.words, framing)
        has_subject = not framing or has_a_subject(terms.words, subject)
        admitted, links = scored.admitted, self.links(corpus, query.lexical_neighbours)
        if not has_subject:
            lifted = [
                values > 0 for name, values in prior_values(self, corpus, query).items() if name != "length"
            ]
            admitted = admitted | np.logical_and.reduce(lifted)[documents] if lifted else admitted
        signals = coverages(
            held, around, terms.words, subject if any(subject) else weights.words, size, len(documents)
        )
        matches = scored.scores / (scored.full_score or 1)
        signals["thread"] = contexts.best_in_thread(matches, documents) if links else matches
        if links:
            signals["answers"] = corpus.derived("answers", lambda: self._answers(corpus)[documents])
        return scored._replace(
            admitted=admitted,
            measured=signals,
            fingerprints=self._postings.fingerprints.values,
            has_subject=has_subject,
            lean=corpus.derived(
                "lean", lambda: contexts.times.values.argsort().argsort()[documents] * LEAN_TO_THE_NEWER
            ),
        )

    def _answers(self, corpus: IndexView) -> NDArray[np.bool_]:
        """Whether each document follows a question in its thread."""
        answers = np.zeros(len(corpus.eligible), np.bool_)
        later, earlier = self.timeline.contexts().pairs(corpus.eligible, -1)
        answers[later] = self.holding([QUESTION_TOKEN])[earlier]
        return answers

    def statistics(
        self, channel: Channel, terms: AnalyzedQuery, query: ChannelQuery, seq: int
    ) -> CorpusStatistics:
        corpus, terms = self.view(channel, seq, query.clock), with_held_variants(terms, self._postings)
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
        terms = with_held_variants(terms, self._postings)
        found, frequencies = self._find(corpus := IndexView(self, channel, spans, seq), terms)
        weights = weighted(terms, frequencies, corpus.size)
        found = with_variants_scored(terms, found, words_held(terms, found))
        scores = self._bm25(corpus, found, weights.multipliers, None, pool.k1, pool.b)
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
