"""Calendar arithmetic that both languages share."""

import re
from calendar import monthrange
from collections.abc import Callable
from datetime import date, timedelta
from typing import NamedTuple

A_LEAP_YEAR = 2000


class Days(NamedTuple):
    first: date
    last: date
    every_year: bool = False


class Period(NamedTuple):
    text: str
    first: date
    last: date
    every_year: bool
    """Whether the query gave no year, in which case that of `first` and `last` means nothing."""
    is_relative: bool = False
    """Whether its text would mean other days at another time."""


Rule = tuple[re.Pattern[str], Callable[[re.Match[str], date], Days | None]]
"""A pattern, and what a match of it means on a given day."""


def named(year: int | None, month: int | None = None, day: int | None = None) -> Days:
    in_year = A_LEAP_YEAR if year is None else year
    if month is None:
        return Days(date(in_year, 1, 1), date(in_year, 12, 31))
    first, last = (1, monthrange(in_year, month)[1]) if day is None else (day, day)
    return Days(date(in_year, month, first), date(in_year, month, last), year is None)


def shifted(today: date, unit: str, by: int) -> Days:
    """The whole day, week, weekend, month or year that lies `by` of them from today's. Weeks start on Monday."""
    if unit == "year":
        return named(today.year + by)
    if unit == "month":
        year, month = divmod(today.year * 12 + today.month - 1 + by, 12)
        return named(year, month + 1)
    if unit == "day":
        return Days(today + timedelta(by), today + timedelta(by))
    monday = today + timedelta(7 * by - today.weekday())
    return Days(monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(6))


def weekday_of(today: date, weeks: int, weekday: int) -> Days:
    return shifted(today, "day", 7 * weeks + weekday - today.weekday())  # Monday is 0


def past(today: date, unit: str, count: int) -> Days:
    return Days(today - timedelta(count * {"day": 1, "week": 7, "month": 31, "year": 366}[unit]), today)
