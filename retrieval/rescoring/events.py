"""Whether a record tells of the days that a query names, by its time and by its own words."""

from contextlib import suppress
from datetime import date, timedelta

from retrieval.context.dates import Period, periods_in
from retrieval.context.priors import FIRST_DAY, MICROSECONDS_A_DAY
from retrieval.query import ChannelQuery

LIKELY = 0.9
ANOTHER_DAY = 0.4
LONGEST_VAGUE_PERIOD = timedelta(31)  # `last month` may mean any of its days, but `in 2023` names none


def date_value(query: ChannelQuery, text: str, time: int, asks_what_was_said: bool) -> float:
    """1 if its event lies in those days. Less if that may be so, or if it was only said then."""
    day = FIRST_DAY + (time + query.utc_offset) // MICROSECONDS_A_DAY
    today = date.fromordinal(min(max(1, day), date.max.toordinal()))
    was_said_then = _share(Period("", today, today, False), query.periods, today)
    if (was_said_then and asks_what_was_said) or not (told := periods_in(text, today)):
        return was_said_then
    # What mentions a plan or a longer time mostly tells of its own day too.
    is_of_an_earlier_day = all(period.first == period.last < today for period in told)
    said = was_said_then * (ANOTHER_DAY if is_of_an_earlier_day else LIKELY)
    return max(said, *(_share(period, query.periods, today) for period in told))


def _share(told: Period, asked: tuple[Period, ...], today: date) -> float:
    best = 0.0
    for period in asked:
        with suppress(ValueError):  # 29 February, in a year without one
            own = _in_year(told, today.year)
            first, last = _in_year(period, own[0].year)
            if first <= own[0] and own[1] <= last:
                return 1.0
            if first <= own[1] and own[0] <= last and own[1] - own[0] <= LONGEST_VAGUE_PERIOD:
                best = LIKELY
    return best


def _in_year(period: Period, year: int) -> tuple[date, date]:
    if not period.every_year:
        return period.first, period.last
    # By its length, so that February ends on the 1st of March at the latest.
    return (first := period.first.replace(year=year)), first + (period.last - period.first)
