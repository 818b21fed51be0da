"""Dates in English, and in digits with the year first. `03/04/2025` is ambiguous, and so not read."""

import re
from collections.abc import Callable
from datetime import date

from retrieval.context.dates.periods import Days, Rule, named, past, shifted, weekday_of

MONTHS = [
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
]  # fmt: skip
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
STEPS = {"last": -1, "previous": -1, "this": 0, "next": 1}
DAYS = {
    "day before yesterday": -2, "yesterday": -1, "last night": -1, "today": 0, "tonight": 0,
    "this morning": 0, "this afternoon": 0, "this evening": 0, "day after tomorrow": 2, "tomorrow": 1,
}  # fmt: skip
ALSO_NAMES = ("march", "april", "may", "june", "august")

_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}
_FULL_MONTH = "|".join(MONTHS)
_MONTH = rf"(?P<month>{_FULL_MONTH}|(?:sept|{'|'.join(_MONTH_NUMBERS)})\.?)"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DAY = r"(?P<day>\d\d?)(?P<ordinal>st|nd|rd|th)?"
_COUNT = rf"(?P<count>\d{{1,3}}|an?|{'|'.join(NUMBERS)})"
_UNIT = r"(?P<unit>day|weekend|week|month|year)"
_SPAN = r"(?P<unit>day|week|month|year)"
_STEP = rf"(?P<step>{'|'.join(STEPS)})"
_NOT_OF_ANOTHER_TIME = r"(?! (?:of|before|after)\b)"
_DURING = r"(?:in|during|throughout|of|from|early|late|mid|year|spring|summer|autumn|fall|winter)"

_IN_A_SENTENCE = re.compile(r"\b(?!happened|do\b|did\b)[a-z]+ (?:[A-Z]\w* )?$")
_HINTS = ["day", "week", "month", "year", "night", "this", "tomorrow", "(?:19|20)\\d\\d", *_MONTH_NUMBERS]
HINT = re.compile("|".join(_HINTS))  # in lower case, most queries fail this, and are spared the rules


def _named(match: re.Match[str], today: date) -> Days | None:
    parts = match.groupdict()
    year, month, day = (parts.get(name) for name in ("year", "month", "day"))
    if month in ("may", "march") and day and not (year or parts.get("ordinal")):
        return None  # "these 3 may fail"
    number = (_MONTH_NUMBERS.get(month[:3].lower()) or int(month)) if month else None
    in_year = today.year + STEPS[step.lower()] if (step := parts.get("step")) else int(year) if year else None
    return named(in_year, number, int(day) if day else None)


def _count(match: re.Match[str]) -> int:
    count = match.groupdict().get("count", "a").lower()
    return int(count) if count.isdigit() else NUMBERS.index(count) + 1 if count in NUMBERS else 1


def _past(match: re.Match[str], today: date) -> Days:
    return past(today, match["unit"].lower(), _count(match))


def _stepped_month(match: re.Match[str], today: date) -> Days:
    month, step = MONTHS.index(match["month"].lower()) + 1, STEPS[match["step"].lower()]
    return named(today.year + step * ((month - today.month) * step <= 0), month)


def _weekday(match: re.Match[str], today: date) -> Days:
    """`Last Friday` is the latest one before today."""
    weekday, step = WEEKDAYS.index(match["weekday"].lower()), STEPS[match["step"].lower()]
    return weekday_of(today, -(weekday >= today.weekday()) if step < 0 else step, weekday)


def _day(match: re.Match[str], today: date) -> Days | None:
    """With a capital inside a sentence it is a title, as in `Who sang Yesterday?`."""
    if match[0].istitle() and _IN_A_SENTENCE.search(match.string, max(0, match.start() - 40), match.start()):
        return None
    return shifted(today, "day", DAYS[" ".join(match[0].lower().split())])


def _rule(pattern: str, read: Callable[[re.Match[str], date], Days | None]) -> Rule:
    # Not inside an identifier, a version or a path.
    whole = rf"(?<![\w/])(?<!\w[.-])(?:{pattern})(?![\w/]|[.-]\w)".replace(" ", r"\s")
    return re.compile(whole, re.IGNORECASE | re.ASCII), read


RULES = [
    _rule(rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)(?:T[\d:.+Z-]+)?", _named),
    _rule(rf"{_YEAR}[-/](?P<month>\d\d)", _named),
    _rule(rf"{_MONTH} (?:the )?{_DAY}(?:, ?| ){_YEAR}", _named),
    _rule(rf"{_DAY} (?:of )?{_MONTH}(?:, ?| ){_YEAR}", _named),
    _rule(rf"(?:mid-)?{_MONTH}(?:, ?| of | ){_YEAR}", _named),
    _rule(rf"{_MONTH}(?: {_DAY})?(?: of)? {_STEP} year", _named),
    _rule(rf"{_MONTH} (?:the )?{_DAY}", _named),
    _rule(rf"{_DAY} (?:of )?{_MONTH}", _named),
    _rule(rf"{_STEP} (?P<month>(?!(?-i:may))(?:{_FULL_MONTH}))", _stepped_month),
    _rule(rf"{_DURING}[ -](?P<month>{_FULL_MONTH})(?!['’]s)", _named),
    _rule(rf"(?P<month>{'|'.join(name for name in MONTHS if name not in ALSO_NAMES)})", _named),
    _rule(rf"{_DURING}[ -]{_YEAR}", _named),
    _rule("|".join(DAYS), _day),
    _rule(rf"{_COUNT} {_UNIT}s? ago", lambda m, today: shifted(today, m["unit"].lower(), -_count(m))),
    _rule(rf"(?:last|past) {_COUNT} {_SPAN}s?{_NOT_OF_ANOTHER_TIME}", _past),
    _rule(rf"(?:the last|past) {_SPAN}{_NOT_OF_ANOTHER_TIME}", _past),
    _rule(
        rf"(?<!the ){_STEP} (?P<unit>weekend|week|month|year){_NOT_OF_ANOTHER_TIME}",
        lambda m, today: shifted(today, m["unit"].lower(), STEPS[m["step"].lower()]),
    ),
    _rule(
        rf"(?<!the )(?P<step>last|this|next) (?P<weekday>{'|'.join(WEEKDAYS)}){_NOT_OF_ANOTHER_TIME}",
        _weekday,
    ),
]
