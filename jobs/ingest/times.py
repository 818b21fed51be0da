"""Times as people's files spell them. What could mean two moments is refused, never guessed."""

import functools
import re
import unicodedata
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
# `fromisoformat` alone would read 09.30 as a fraction of a second, and a date's zone as its hour.
ISO = re.compile(r"[\dW-]{7,10}([Tt _]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)? ?(Z|[+-][\d:]+)?)?")
ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
DAY_FORMAT = re.compile(r"(%[dmbyY][^%]?){3}")
CLOCK = re.compile(r"(\d\d?:\d\d(:\d\d)?( ?[AaPp][Mm])?)?")
COMPACT_FORMATS = "%Y%m%d%H", "%Y%m%d%H%M", "%y%m%d%H%M", "%y%m%d%H%M%S"
CHINESE_DATE = re.compile(r"(\d{4}) ?年 ?(\d\d?) ?月 ?(\d\d?) ?[日号]")
CHINESE_WEEKDAY = re.compile(r"(星期|周|週)[一二三四五六日天]")
CHINESE_CLOCK = re.compile(
    r"(凌晨|早上|上午|中午|下午|晚上)? ?(\d\d?)[时時点點:](?:(半)|(\d\d?)[分:]?(?:(\d\d?)秒?)?)?(?: ?(上午|下午))?"
)
# The hours that each word can stand before. Twelve at night could be on either of two days.
HOURS = {
    "凌晨": range(7),
    "早上": range(1, 12),
    "上午": range(12),
    "中午": range(11, 15),
    "下午": range(12, 24),
    "晚上": range(17, 24),
}
# As in JavaScript's `GMT+0800 (China Standard Time)`, whose sign dateutil would turn round.
NAME_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)", re.IGNORECASE)
NAME_AFTER_OFFSET = re.compile(r"(:[\d.]+ ?(?:[AP]M )?[+-][\d:]+) ?(?:\(.*\)|\[.*\]|[A-Z]{3,5})$")
# dateutil would read such an offset as the time of day.
OFFSET_WITHOUT_CLOCK = re.compile(r"(?i)(?!.*\d ?[ap]\.?m)[^:]*(\+| -)\d[\d:]*|[\d-]{10}-\d\d:\d\d")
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
    return (_from_iso(text) or _spelled_out(text)).isoformat()


def _from_iso(text: str) -> datetime | None:
    with suppress(ValueError):
        if ISO.fullmatch(text):
            return datetime.fromisoformat(text)
    return None


def _in_format(text: str, date_format: str) -> datetime:
    with suppress(ValueError, OverflowError):
        if date_format not in ORIGINS:
            return datetime.strptime(text, date_format)
        if NUMBER.fullmatch(text):
            origin, unit = ORIGINS[date_format]
            return origin + timedelta(seconds=round(float(text) * unit, 6 if date_format == EPOCH else 0))
    if not NUMBER.fullmatch(text) and (moment := _from_iso(text)):
        return moment
    # A spreadsheet leaves out the seconds of one row, and the clock of another.
    (day, _, clock), day_format = text.partition(" "), date_format.partition(" ")[0]
    with suppress(ValueError):
        if DAY_FORMAT.fullmatch(day_format) and CLOCK.fullmatch(clock) and "%z" not in date_format:
            return _spelled_out(f"{datetime.strptime(day, day_format).date()} {clock}")
    raise ValueError(f"{text!r} does not fit --date-format {date_format!r}")


def _from_number(text: str) -> datetime:
    if re.fullmatch(r"(19|20)\d{6}", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if compact := _compact_format(text):
        other = f", or --date-format {EPOCH}" if len(text) == 10 else ""  # more digits are no seconds
        raise ValueError(f"{text} is ambiguous: a date or a count; give --date-format {compact}{other}")
    for digits in (0, 3, 6, 9):
        if LIKELY_SECONDS[0] <= (seconds := Decimal(text).scaleb(-digits)) < LIKELY_SECONDS[1]:
            return ORIGINS[EPOCH][0] + timedelta(microseconds=int(seconds.scaleb(6)))
    raise ValueError(
        f"{text} is no likely time since 1970; say what it counts with --date-format {EPOCH} (seconds), "
        f"--date-format {SPREADSHEET} (days since 1900), or one such as --date-format %Y%m%d%H%M%S"
    )


def _compact_format(digits: str) -> str | None:
    """Of a date from 2000 to 2039. Read as a count, its digits would be decades from today."""
    for compact in COMPACT_FORMATS if digits[0] in "23" else ():
        with suppress(ValueError):
            moment = datetime.strptime(digits, compact)
            if moment.year < 2040 and moment.strftime(compact) == digits:
                return compact
    return None


def _plain(given: str) -> str:
    """In the words that dateutil knows."""
    text = unicodedata.normalize("NFKC", given)
    if not text.isascii():
        text = CHINESE_WEEKDAY.sub(" ", CHINESE_DATE.sub(r"\1-\2-\3 ", text))
        text = CHINESE_CLOCK.sub(_plain_clock, text, count=1)
    text = NAME_AFTER_OFFSET.sub(r"\1", NAME_BEFORE_OFFSET.sub("", text))
    return " ".join(re.sub("[()]", " ", text).split())


def _plain_clock(clock: re.Match[str]) -> str:
    before, hour, half, minute, second, after = clock.groups()
    if hours := HOURS.get(before or after):
        hour = next((h for h in hours if int(hour) in (h, h % 12 or 12)), None)
    return clock[0] if hour is None else f" {hour}:{30 if half else minute or 0:0>2}:{second or 0:0>2}"


def _spelled_out(given: str) -> datetime:
    if OFFSET_WITHOUT_CLOCK.fullmatch(text := _plain(given)):
        raise ValueError(f"{given!r} has a zone but no time of day; give one, or a --date-format")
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
            f"the zone {name} is ambiguous; give its offset, or read it as UTC with a --date-format that holds {name}"
        )
    if offset is not None and abs(offset) >= 86_400:
        raise parser.ParserError("no offset")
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
