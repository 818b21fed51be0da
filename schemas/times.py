"""Times as people's files spell them. What could mean two moments is refused, never guessed."""

import functools
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal

from dateutil import parser

EPOCH, SPREADSHEET = "epoch", "spreadsheet"
"""The formats that `strptime` lacks: seconds since 1970, and days since 1900."""

ORIGINS = {
    EPOCH: (datetime(1970, 1, 1, tzinfo=UTC), 1),
    SPREADSHEET: (datetime(1899, 12, 30, tzinfo=UTC), 86_400),
}
# From 1973 to 2200, so that seconds, milliseconds, microseconds and nanoseconds cannot be taken for each other.
LIKELY_SECONDS = 10**8, 73 * 10**8
LONGEST = 100  # characters
NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
CHINESE = re.compile(
    r"(\d{4})\s*年\s*(\d\d?)\s*月\s*(\d\d?)\s*[日号]\s*(上午|下午)?"
    r"\s*(?:(\d\d?)[时時点點:：](?:(\d\d?)[分:：]?(?:(\d\d?)秒?)?)?)?"
)
HALVES_OF_THE_DAY = {"上午": "am", "下午": "pm"}
# JavaScript's `GMT+0800 (China Standard Time)`, whose sign dateutil would turn round.
ZONE_DRESSING = re.compile(r"(?:GMT|UTC)\s*(?=[+-]\d)|\s*\([^()]*\)$")
# They differ in every part of the date, which shows whether the text gave them all.
DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)


@functools.lru_cache(1024)  # the records of one conversation share their time
def iso_time(text: str, date_format: str | None = None) -> str:
    """Raises ValueError, with a reason that names the remedy."""
    if len(text := " ".join(text.split())) > LONGEST:
        raise ValueError("is too long for a time")
    if date_format:
        return _in_format(text, date_format).isoformat()
    if NUMBER.fullmatch(text):
        return _from_number(text).isoformat()
    with suppress(ValueError):
        return datetime.fromisoformat(text).isoformat()
    return _spelled_out(text).isoformat()


def _in_format(text: str, date_format: str) -> datetime:
    with suppress(ValueError, OverflowError):
        if date_format not in ORIGINS:
            return datetime.strptime(text, date_format)
        if NUMBER.fullmatch(text):
            origin, unit = ORIGINS[date_format]
            return origin + timedelta(seconds=round(float(text) * unit, 6 if date_format == EPOCH else 0))
    with suppress(ValueError):
        if not NUMBER.fullmatch(text):
            return datetime.fromisoformat(text)
    raise ValueError(f"{text!r} does not fit --date-format {date_format!r}")


def _from_number(text: str) -> datetime:
    if re.fullmatch(r"(19|20)\d{6}", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    for digits in (0, 3, 6, 9):
        if LIKELY_SECONDS[0] <= (seconds := Decimal(text).scaleb(-digits)) < LIKELY_SECONDS[1]:
            return ORIGINS[EPOCH][0] + timedelta(microseconds=int(seconds.scaleb(6)))
    raise ValueError(
        f"{text} is no likely time since 1970; say what it counts with --date-format {EPOCH} (seconds), "
        f"--date-format {SPREADSHEET} (days since 1900), or one such as --date-format %Y%m%d%H%M%S"
    )


def _spelled_out(given: str) -> datetime:
    text = ZONE_DRESSING.sub("", given)
    if chinese := CHINESE.fullmatch(given):
        year, month, day, half, hour, minute, second = chinese.groups("0")
        text = f"{year}-{month}-{day} {hour}:{minute:0>2}:{second:0>2} {HALVES_OF_THE_DAY.get(half, '')}"
    orders = [(False, False)]
    if not re.match(r"\D*\d{4}(?!\d)", text):
        orders.append((True, False))
    if re.match(r"\d\d([-/.])\d\d?\1\d\d?(?!\d)", text):
        orders.append((False, True))
    readings: set[datetime] = set()
    for day_first, year_first in orders:
        with suppress(parser.ParserError, OverflowError, ArithmeticError):
            one, other = (
                parser.parse(text, default=default, dayfirst=day_first, yearfirst=year_first, tzinfos=_zone)
                for default in DEFAULTS
            )
            if one != other:
                raise ValueError(f"{given!r} lacks its year, month or day; give them, or a --date-format")
            readings.add(one)
    if not readings:
        raise ValueError(
            f"{given!r} is no time that can be read; write it as 2025-03-04 09:30, or give a --date-format"
        )
    if len(readings) > 1:
        days = " or ".join(f"{moment.day} {moment:%B %Y}" for moment in sorted(readings))
        raise ValueError(
            f"{given!r} is ambiguous: {days}; give the order, such as --date-format {_format_like(text)!r}"
        )
    return readings.pop()


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is None and name:
        raise ValueError(
            f"the zone {name} is ambiguous; give its offset, or read it as UTC with a --date-format"
        )
    return None if offset is None else timezone(timedelta(seconds=offset))


def _format_like(text: str) -> str:
    """The day first, and the rest as the text has it."""
    match = re.fullmatch(r"\d+(\D)\d+\D(\d+)(?:(\D+)\d+(:\d+)(:\d+)?( ?[AaPp][Mm])?)?", text)
    if match is None:
        return "%d/%m/%Y"
    mark, year, gap, minute, second, half = match.groups()
    date = mark.join(["%d", "%m", "%Y" if len(year) == 4 else "%y"])
    clock = f"{gap}{'%I' if half else '%H'}:%M{':%S' if second else ''}{half[:-2] + '%p' if half else ''}"
    return date + clock if minute else date
