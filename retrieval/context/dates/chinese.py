"""Dates in Chinese, in digits or numerals, Simplified or Traditional."""

import re
from collections.abc import Callable
from datetime import date
from itertools import accumulate

from retrieval.analysis.segmenter import STOCK_SEGMENTER
from retrieval.context.dates.periods import Days, Rule, named, past, shifted, weekday_of

DIGITS = str.maketrans("〇零一二两兩三四五六七八九", "0012223456789")
DAYS = {
    "大前天": -3, "前天": -2, "昨天": -1, "昨日": -1, "昨晚": -1, "昨夜": -1, "今天": 0, "今日": 0, "今晚": 0,
    "今早": 0, "明天": 1, "明日": 1, "明晚": 1, "后天": 2, "後天": 2,
}  # fmt: skip
YEARS = {"前": -2, "去": -1, "今": 0, "明": 1}
STEPS = {"上上": -2, "上": -1, "这": 0, "這": 0, "本": 0, "下": 1}
UNITS = {
    "周末": "weekend", "週末": "weekend", "天": "day", "周": "week", "週": "week", "星期": "week", "礼拜": "week",
    "禮拜": "week", "月": "month", "年": "year",
}  # fmt: skip
CONTEXT_CHARACTERS = 6  # on each side of a match, for finding the words around it

_DIGIT = "[0-9〇零一二三四五六七八九]"
_SMALL = r"[0-9]{1,3}|[一二三四五六七八九]?十[一二三四五六七八九]?|[一二两兩三四五六七八九]"
_NO_NUMBER_BEFORE = rf"(?<![0-9a-zA-Z.十百千])(?<!{_DIGIT})"
_MONTH_AND_DAY = rf"(?P<month>{_SMALL}) ?月份?(?: ?(?P<day>{_SMALL}) ?[日号號])?"
_STEP = rf"(?<![马馬晚早])(?P<step>{'|'.join(STEPS)})[个個]?"  # jieba cuts `马上周五` wrongly
_UNIT = rf"[个個]?(?P<unit>{'|'.join(UNITS)})"


def _number(text: str) -> int:
    tens, ten, ones = text.translate(DIGITS).partition("十")
    return 10 * int(tens or 1) + int(ones or 0) if ten else int(tens)


def _named(match: re.Match[str], today: date) -> Days:
    parts = match.groupdict()
    year, month, day = (_number(text) if (text := parts.get(n)) else None for n in ("year", "month", "day"))
    return named(today.year + YEARS[step] if (step := parts.get("step")) else year, month, day)


def _weekday(match: re.Match[str], today: date) -> Days:
    return weekday_of(today, STEPS[match["step"]], min("一二三四五六日天".index(match["weekday"]), 6))


def _starts_a_word(match: re.Match[str]) -> bool:
    """Whether the match begins a word, which `前天` in `目前天气` does not."""
    before = match.string[max(0, match.start() - CONTEXT_CHARACTERS) : match.start()]
    if match[0][0].isascii() or not before:
        return True
    words = STOCK_SEGMENTER.cut(before + match.string[match.start() : match.end() + CONTEXT_CHARACTERS])
    return len(before) in accumulate(map(len, words))


def _rule(pattern: str, read: Callable[[re.Match[str], date], Days]) -> Rule:
    return re.compile(pattern), lambda match, today: read(match, today) if _starts_a_word(match) else None


RULES = [
    _rule(rf"{_NO_NUMBER_BEFORE}(?P<year>{_DIGIT}{{4}}) ?年(?![前后後代])(?: ?{_MONTH_AND_DAY})?", _named),
    _rule(rf"(?P<step>[{''.join(YEARS)}])年(?:的? ?{_MONTH_AND_DAY})?", _named),
    _rule(rf"{_NO_NUMBER_BEFORE}{_MONTH_AND_DAY}", _named),
    _rule("|".join(DAYS), lambda m, today: shifted(today, "day", DAYS[m[0]])),
    _rule(
        rf"(?:最近|过去|過去|近)的? ?(?P<count>{_SMALL}) ?{_UNIT}(?<!末)",
        lambda m, today: past(today, UNITS[m["unit"]], _number(m["count"])),
    ),
    _rule(
        rf"{_NO_NUMBER_BEFORE}(?P<count>{_SMALL}) ?{_UNIT}[之以]?前",
        lambda m, today: shifted(today, UNITS[m["unit"]], -_number(m["count"])),
    ),
    _rule(
        rf"{_STEP}(?:[周週]|星期|[礼禮]拜)(?P<weekday>[一二三四五六日天])(?![共起直些般个個次气氣志])",
        _weekday,
    ),
    _rule(
        rf"{_STEP}(?P<unit>[周週]末|[周週](?!期)|星期|[礼禮]拜|月)",
        lambda m, today: shifted(today, UNITS[m["unit"]], STEPS[m["step"]]),
    ),
]
