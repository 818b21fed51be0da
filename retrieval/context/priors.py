"""What speaks for a record whatever its score: its length, its date and its author."""

from datetime import date

import numpy as np
from numpy.typing import NDArray

from retrieval.context.dates import Period
from retrieval.index.timeline import Timeline
from retrieval.ranking import Lookup

DAYS_OF_GRACE = 7  # people tell of things after they happen
MICROSECONDS_A_DAY = 86_400 * 10**6
FIRST_DAY = date(1970, 1, 1).toordinal()


def length_prior(lengths: NDArray[np.int32]) -> NDArray[np.float32]:
    """Below 0 for records shorter than the mean, which BM25 and cosine both overrate."""
    return np.asarray(np.minimum(0, np.log((1 + lengths) / (1 + lengths.mean()))), np.float32)


def context_priors(timeline: Timeline, lookup: Lookup) -> dict[str, NDArray[np.float32]]:
    """What each prior adds to each document. One that the query gives no cause for is left out."""
    wanted, priors = lookup.priors, {}
    if wanted and wanted.date and wanted.periods:
        days = (timeline.contexts().times + wanted.utc_offset) // MICROSECONDS_A_DAY
        priors["date"] = _within(days, wanted.periods) * np.float32(wanted.date)
    if wanted and wanted.author and (named := timeline.contexts().author_names.named_in(lookup.query)):
        priors["author"] = timeline.contexts().written_by(named) * np.float32(wanted.author)
    return priors


def _within(days: NDArray[np.int64], periods: tuple[Period, ...]) -> NDArray[np.bool_]:
    within = np.zeros(len(days), np.bool_)
    for period in periods:
        first, last = (
            period.first.toordinal() - FIRST_DAY,
            period.last.toordinal() - FIRST_DAY + DAYS_OF_GRACE,
        )
        held = days
        if period.every_year:
            held, (first, last) = _month_and_day(days), _month_and_day(np.array([first, last]))
        # December's days of grace are in January.
        within |= (first <= held) & (held <= last) if first <= last else (first <= held) | (held <= last)
    return within


def _month_and_day(days: NDArray[np.int64]) -> NDArray[np.int64]:
    """As one number that grows through the year."""
    months = days.astype("M8[D]").astype("M8[M]")
    return np.asarray(months.astype(np.int64) % 12 * 31 + days - months.astype("M8[D]").astype(np.int64))
