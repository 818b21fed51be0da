"""The days, months and years that a query names, in English and Chinese.

The patterns are strict on purpose: a false date lifts the wrong records, and a missed one only lifts none.
"""

from contextlib import suppress
from datetime import date

from retrieval.analysis.normalization import fold_width_and_accents
from retrieval.context.dates import chinese, english
from retrieval.context.dates.periods import Period

__all__ = ["Period", "periods_in"]

MAX_PERIODS = 16


def periods_in(query: str, today: date) -> tuple[Period, ...]:
    text = fold_width_and_accents(query)
    rules = [
        *(chinese.RULES if not text.isascii() else ()),
        *(english.RULES if english.HINT.search(text) else ()),
    ]
    periods: list[Period] = []
    for pattern, read in rules:
        for match in pattern.finditer(text):
            if len(periods) == MAX_PERIODS:
                break
            with suppress(ValueError, OverflowError):  # no such day, so it names nothing
                if not (days := read(match, today)):
                    continue
                periods.append(Period(match[0], *days))
            # So that a later, shorter pattern does not find the year in a month.
            text = text[: match.start()] + "|" * len(match[0]) + text[match.end() :]
    return tuple(periods)
