"""The days, months and years that a query names, in English and Chinese.

The patterns are strict on purpose: a false date lifts the wrong records, and a missed one only lifts none.
"""

import re
from contextlib import suppress
from datetime import date

from retrieval.analysis.normalization import fold_width_and_accents
from retrieval.context.dates import chinese, english
from retrieval.context.dates.periods import Period

__all__ = ["Period", "periods_in"]

MAX_PERIODS = 16
ANOTHER_DAY = date(1804, 6, 15)
_TITLE = re.compile('"[^"]{1,40}"|“[^“”]{1,40}”|《[^《》]{1,40}》')


def periods_in(query: str, today: date) -> tuple[Period, ...]:
    text = fold_width_and_accents(query)
    text = _TITLE.sub(lambda title: title[0] if any(map(str.isdigit, title[0])) else "|", text)
    rules = [
        *(chinese.RULES if not text.isascii() else ()),
        *(english.RULES if english.HINT.search(text.lower()) else ()),
    ]
    periods: list[Period] = []
    for pattern, read in rules:
        for match in pattern.finditer(text):
            if len(periods) == MAX_PERIODS:
                break
            with suppress(ValueError, OverflowError):  # no such day, so it names nothing
                if not (days := read(match, today)):
                    continue
                is_relative = read(match, ANOTHER_DAY) != days
                periods.append(Period(match[0], days.first, days.last, days.every_year, is_relative))
            # So that a later, shorter pattern does not find the year in a month.
            text = text[: match.start()] + "|" * len(match[0]) + text[match.end() :]
    return tuple(periods)
