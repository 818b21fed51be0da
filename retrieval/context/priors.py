"""Priors: what a record gains or loses under `z_sum`, whatever its score."""

from __future__ import annotations  # or each search would evaluate those of its inner functions

from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.context.dates import Period
from retrieval.index.passage_index import PassageIndex
from retrieval.index.views import IndexView
from retrieval.kernels import Bools, Ints, Longs, Singles, kernel
from retrieval.query import ChannelQuery

MAY_TELL_OF_IT = 0.5  # the date prior of a record that the second stage has yet to read
FEWEST_DAYS_TOLD_OF = 7  # how far from its own time a record is taken to tell of things
# One of these is among the tokens of most texts that date something from their own time.
RELATIVE_TOKENS = (
    *("yesterday", "last", "ago", "tomorrow", "next"),
    *("昨", "前天", "天前", "上周", "上个", "去年", "明天", "后天", "下周", "下个"),
    *("昨天", "上个月", "下个月"),
)
LATER_NAMED = 0.5  # of the author prior, for an author who is not the first that the query names
MOST_MEDIANS = 5  # that one record counts towards the mean length, or a long text would put all others down
MICROSECONDS_A_DAY = 86_400 * 10**6
FIRST_DAY = date(1970, 1, 1).toordinal()

Values = Callable[[Ints], NDArray[np.float32]]
"""Gives those of some documents."""


class Prior(NamedTuple):
    values: Callable[[PassageIndex[Any], IndexView, ChannelQuery], Values | None]
    """None if the prior does not apply to this query or index."""
    before_cut: bool
    """Whether it helps a channel choose its candidates, so that a record which it lifts is not cut off.

    Its values then lie between 0 and 1.
    """


class PriorOf(NamedTuple):
    """A prior, for one search."""

    name: str
    weight: float
    values: Values

    def of(self, documents: Ints) -> NDArray[np.float32]:
        return self.values(documents) * np.float32(self.weight)


def _length(index: PassageIndex[Any], corpus: IndexView, query: ChannelQuery) -> Values | None:
    """Penalises records shorter than the mean, which BM25 and cosine both overrate."""
    if (tokens := index.token_counts) is None or not corpus.size:
        return None

    def penalties() -> NDArray[np.float32]:
        """By length."""
        counts = _heads_by_length(tokens.values, corpus.mains, corpus.eligible, int(tokens.values.max()))
        possible, middle = np.arange(len(counts)), (corpus.head_count - 1) / 2
        median = counts.cumsum().searchsorted([int(middle), middle + 0.5], "right").sum() / 2
        mean = np.minimum(possible, MOST_MEDIANS * (1 + median)) @ counts / corpus.head_count
        return np.asarray(np.minimum(0, np.log((1 + possible) / (1 + mean))).astype(np.float32))

    by_length = corpus.derived("length prior", penalties)
    return lambda documents: _by_length(by_length, tokens.values, corpus.mains, documents)


@kernel
def _heads_by_length(lengths: Ints, mains: Ints, eligible: Bools, longest: int) -> Longs:
    counts = np.empty(longest + 1, np.int64)
    counts[:] = 0
    for document, main in enumerate(mains):
        counts[np.uint32(lengths[np.uint32(main)] if main >= 0 else 0)] += eligible[document]
    return counts


@kernel
def _by_length(by_length: Singles, lengths: Ints, mains: Ints, documents: Ints) -> Singles:
    values = np.empty(len(documents), np.float32)
    for at, document in enumerate(documents):
        values[at] = by_length[lengths[mains[document]] if mains[document] >= 0 else 0]
    return values


def _date(index: PassageIndex[Any], corpus: IndexView, query: ChannelQuery) -> Values | None:
    def values(documents: Ints) -> NDArray[np.float32]:
        days = (index.timeline.contexts.times.values.take(documents) + query.utc_offset) // MICROSECONDS_A_DAY
        own = _within(days, query.periods).astype(np.float32)
        if query.wants_signals:
            telling = corpus.derived("tells of other days", lambda: index.holding(RELATIVE_TOKENS, corpus))
            if len(tells := telling.take(documents).nonzero()[0]):
                may_tell = MAY_TELL_OF_IT * _within(days[tells], query.periods, widened=True)
                own[tells] = np.maximum(own[tells], may_tell)
        return own

    return values if query.periods else None


def _author(index: PassageIndex[Any], corpus: IndexView, query: ChannelQuery) -> Values | None:
    contexts = index.timeline.contexts
    if not (named := contexts.author_names.mentions_in(query.text)):
        return None
    by_author = np.zeros(len(contexts.author_names) + 1, np.float32)  # the last is for no author
    first = next(iter(named.values()))
    for author, mention in named.items():
        by_author[author] = 1 if mention == first else LATER_NAMED
    return lambda documents: by_author.take(contexts.authors.values.take(documents))


# Each has a weight of the same name in `schemas.settings.profiles.Priors`.
PRIORS = {
    "length": Prior(_length, before_cut=False),
    "date": Prior(_date, before_cut=True),
    "author": Prior(_author, before_cut=True),
}


def priors_for(index: PassageIndex[Any], corpus: IndexView, query: ChannelQuery) -> list[PriorOf]:
    """Those that the query has a weight for, and that apply."""
    return [
        PriorOf(name, weight, values)
        for name, weight in query.priors
        if (values := PRIORS[name].values(index, corpus, query))
    ]


def _within(days: NDArray[np.int64], periods: tuple[Period, ...], widened: bool = False) -> NDArray[np.bool_]:
    within = np.zeros(len(days), np.bool_)
    for period in periods:
        first, last = period.first.toordinal() - FIRST_DAY, period.last.toordinal() - FIRST_DAY
        margin = max(FEWEST_DAYS_TOLD_OF, last - first + 1) if widened else 0
        first, last, held = first - margin, last + margin, days
        if period.every_year:
            held, (first, last) = _month_and_day(days), _month_and_day(np.array([first, last]))
        # Widened, December reaches into January.
        within |= (first <= held) & (held <= last) if first <= last else (first <= held) | (held <= last)
    return within


def _month_and_day(days: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each day as one number that grows through the year."""
    months = days.astype("M8[D]").astype("M8[M]")
    return np.asarray(months.astype(np.int64) % 12 * 31 + days - months.astype("M8[D]").astype(np.int64))
