"""Priors: what a record gains or loses under `z_sum`, whatever its score."""

from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.context.dates import Period
from retrieval.index.passage_index import IndexView, PassageIndex
from retrieval.query import ChannelQuery

DAYS_OF_GRACE = 7  # people tell of things after they happen
MOST_MEDIANS = 5  # that one record counts towards the mean length, or a long text would put all others down
MICROSECONDS_A_DAY = 86_400 * 10**6
FIRST_DAY = date(1970, 1, 1).toordinal()

Signal = NDArray[np.bool_ | np.float32] | None
"""A value for each document of the index, or None if the prior does not apply to this query or index."""


class Prior(NamedTuple):
    signal: Callable[[PassageIndex[Any], IndexView, ChannelQuery], Signal]
    before_cut: bool
    """Whether it helps a channel choose its candidates, so that a record which it lifts is not cut off."""


def _length(index: PassageIndex[Any], corpus: IndexView, query: ChannelQuery) -> Signal:
    """Penalises records shorter than the mean, which BM25 and cosine both overrate."""
    if (tokens := index.token_counts) is None or not corpus.size:
        return None

    def penalties() -> NDArray[np.float32]:
        lengths = np.zeros(len(corpus.eligible), np.int32)
        lengths[index.documents.values[corpus.counted]] = tokens.values[corpus.counted]
        own = lengths[corpus.eligible]
        ratios = (1 + lengths) / (1 + np.minimum(own, MOST_MEDIANS * (1 + np.median(own))).mean())
        return np.asarray(np.minimum(0, np.log(ratios)), np.float32)

    return corpus.derived("length prior", penalties)


def _date(index: PassageIndex[Any], corpus: IndexView, query: ChannelQuery) -> Signal:
    if not query.periods:
        return None
    local_times = index.timeline.contexts().times.values + query.utc_offset
    return _within(local_times // MICROSECONDS_A_DAY, query.periods)


def _author(index: PassageIndex[Any], corpus: IndexView, query: ChannelQuery) -> Signal:
    return index.timeline.contexts().by_author_named_in(query.text)


# Each has a weight of the same name in `schemas.settings.profiles.Priors`.
PRIORS = {
    "length": Prior(_length, before_cut=False),
    "date": Prior(_date, before_cut=True),
    "author": Prior(_author, before_cut=True),
}


def _within(days: NDArray[np.int64], periods: tuple[Period, ...]) -> NDArray[np.bool_]:
    within = np.zeros(len(days), np.bool_)
    for period in periods:
        first = period.first.toordinal() - FIRST_DAY
        last = period.last.toordinal() - FIRST_DAY + DAYS_OF_GRACE
        held = days
        if period.every_year:
            held, (first, last) = _month_and_day(days), _month_and_day(np.array([first, last]))
        # December's days of grace are in January.
        within |= (first <= held) & (held <= last) if first <= last else (first <= held) | (held <= last)
    return within


def _month_and_day(days: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each day as one number that grows through the year."""
    months = days.astype("M8[D]").astype("M8[M]")
    return np.asarray(months.astype(np.int64) % 12 * 31 + days - months.astype("M8[D]").astype(np.int64))
