"""What a query asks for, beyond its words."""

import re
from typing import Literal

from retrieval.context.dates import Period

Wanted = Literal["time", "number", "name"]
Tense = Literal["present", "past", "earlier"]

_WANTED: dict[Wanted, re.Pattern[str]] = {
    "time": re.compile(
        r"(?:^|[,.;:] )when\b|\bhow long\b|\b(?:what|which) (?:year|month|week|day|date|time)\b"
        r"|什[么麼][时時]候|何[时時]|哪一?[年天月]|多久|[几幾][点點月号號]|[时時][间間]"
    ),
    "number": re.compile(r"\bhow (?:many|much|old|often|far|tall|big)\b|多少|[几幾]|多[大高长長远遠重]"),
    "name": re.compile(r"\b(?:where|whom?|which|what)\b"),
}
_NOW = re.compile(
    r"\b(?:now|current|currently|latest|newest|today|these days|still)\b|[现現]在|目前|如今|最新|[当當]前"
)
_EARLIER = re.compile(
    r"(?<!is )(?<!are )(?<!be )\bused? to\b|\b(?:previous|former|original)(?:ly)?\b"
    r"|\bat first\b|\b(?:my|our|his|her|the) old\b"
    r"|以前|(?:^|[我你他她们們])之前|之前的|原[来來先本]|曾[经經]|最初|上一[个個任位]|[旧舊]的"
)
_BEFORE = re.compile(r"\b(?:before|earlier)\b")
_PAST = re.compile(
    r"\b(?:did|was|were|had|ago)\b(?! (?:just )?(?:wonder|hop)ing)|\b(?:who|what) \w+ed\b"
    r"|[当當那][时時]|[过過](?=[什哪吗嗎])"
)
_SAID = re.compile(
    r"\b(?:says?|said|thinks?|thought|tells?|told|mention\w*|asks?|asked|suggest\w*|propos\w+|recommend\w*|writes?|wrote"
    r"|repl\w+|feels?|opinion|view|according)\b|[说說讲講提问問]|[觉覺]得|[认認][为為]|怎[么麼]看|看法|意[见見]|建[议議]"
)


def is_today(period: Period) -> bool:
    return period.text.lower() in ("today", "今天", "今日")


def asks_what_was_said(lowered: str) -> bool:
    return _SAID.search(lowered) is not None


def wanted_by(lowered: str) -> Wanted | None:
    """The kind of thing that would answer."""
    return next((kind for kind, pattern in _WANTED.items() if pattern.search(lowered)), None)


def tense_of(lowered: str) -> Tense:
    """`earlier` asks for what held before a change, and `past` for any time."""
    is_past = _PAST.search(lowered) and not _NOW.search(lowered)
    if _EARLIER.search(lowered) or (is_past and _BEFORE.search(lowered)):
        return "earlier"
    return "past" if is_past else "present"
