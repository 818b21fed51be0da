"""What the second stage knows of a record whatever the query. It is small, so that a head can keep it."""

import re
from typing import NamedTuple
from zlib import crc32

from retrieval.analysis.normalization import simplified
from retrieval.analysis.scripts import CJK
from retrieval.analysis.stop_words import STOP_WORDS, word_set
from retrieval.context.dates.english import MONTHS, NUMBERS, WEEKDAYS
from schemas.fields import microseconds
from schemas.storage.records import Artifact

MOST_NAMES = 3
MOST_VALUE_WORDS = 4  # that an outdated fact has, and the newer one lacks
LONGEST_FACT = 300  # characters; a longer text says many things
SKETCH_BITS = 256

# Sets of words, since a pattern with this many alternatives takes ten times as long.
_TIMES = word_set(
    "yesterday today tonight tomorrow ago recently noon midnight year years month months week weeks weekend weekends",
    "last fri tues",
    " ".join([*WEEKDAYS, *MONTHS]),
) - {"may"}
_NUMBERS = word_set("once twice few couple", " ".join(NUMBERS[1:]))
_CHANGES = word_set(
    "now nowadays currently longer anymore instead new became become replaced replaces updated moved changed change",
    "switched renamed rescheduled postponed promoted raised lowered increased reduced upgraded risen rose dropped",
    "relocated joined",
)
_SPEAKER, _LISTENER = word_set("i my me we our"), word_set("you your")
_GREETINGS = word_set("hey hi thanks wow yeah")

_WORD = re.compile("[a-z]+")
_DIGIT = re.compile(r"\d")
_DAY_OF_THE_MONTH = r"\bthe \d\d?(?:st|nd|rd|th)(?: (?:of|at)\b|[.,;:!?)]|$)"  # not "the 3rd floor"
_TIME_IN_DIGITS = re.compile(r"\b(?:19|20)\d\d\b|\d(?::\d\d| ?[ap]m\b| may\b)|\bmay \d|" + _DAY_OF_THE_MONTH)
_CHINESE_TIME = re.compile(r"[\d一二三四五六七八九十两] ?[年月日号点]|世纪|[昨今明前后]天|周|星期")
_CHINESE_NUMBER = re.compile("[二两三四五六七八九十百千万]")
_CHINESE_CHANGE = re.compile(
    "现在|目前|如今|不再|改|换|搬|涨|降|调[到整]|变[成为]|新的|更新|推迟|提前|跳槽|升职"
)
_CAPITALISED = re.compile(r" [A-Z][a-z]+")
_ASKS = re.compile(r"[?？][^\w?？\[]*+(?:\[[^\[\]]*+\])?$")  # an attachment's caption may follow
_UNSPACED = re.compile(f"[{CJK}]")
# Not `-D`, `mW` or `BlueFish`, in which a capital may matter.
_PLAIN_CAPITALS = re.compile(r"(?<![\w/-])[A-Z](?:[a-z]*+|[A-Z]++)(?![\w/])")
_SPACE_IN_UNSPACED = re.compile(rf" (?:(?=[{CJK}])|(?<=[{CJK}] ))")
_NARROWED = str.maketrans("’，：；？（）", "',:;?()")


class Traits(NamedTuple):
    repeat_key: int
    """Equal for the same text by the same author, but for capitals, spaces and a last full stop."""
    order: tuple[int, int]
    """Its time in microseconds since 1970, and its position."""
    author: int | None
    thread: int | None
    """Both are hashed."""
    statement: float
    """From 0 for a question about the listener, to 1 for what its speaker says of themselves."""
    has_time: bool
    has_number: bool
    names: tuple[str, ...]
    is_first_person: bool
    tells_of_a_change: bool
    sketch: int
    """A bit for each word's opening, or Chinese character, but for stop words. 0 unless it may state a fact."""
    most_bits_of_a_value: int


def traits_of(record: Artifact, span: tuple[int, int]) -> Traits:
    """Of a long text, only that span is read."""
    context, text = record.context, record.content["text"][slice(*span)]
    lowered = simplified(text.lower())
    words, unspaced = _WORD.findall(lowered), [] if lowered.isascii() else _UNSPACED.findall(lowered)
    distinct, has_digit = set(words), _DIGIT.search(lowered) is not None
    is_question = _ASKS.search(text, max(0, len(text) - LONGEST_FACT)) is not None
    of_the_speaker, of_the_listener = (sum(map(own.__contains__, words)) for own in (_SPEAKER, _LISTENER))
    may_be_a_fact = not is_question and len(text) <= LONGEST_FACT
    said = distinct.union(unspaced) - STOP_WORDS if may_be_a_fact else ()
    return Traits(
        hash((_as_repeated(record.content["text"]), context.get("author"))),
        (microseconds(context["time"]), context.get("position", 0)),
        hash(context["author"]) if "author" in context else None,
        hash(context["thread"]) if "thread" in context else None,
        (1 - is_question + (of_the_speaker + 0.5) / (of_the_speaker + of_the_listener + 1)) / 2,
        bool(
            distinct & _TIMES
            or (has_digit and _TIME_IN_DIGITS.search(lowered))
            or (unspaced and _CHINESE_TIME.search(lowered))
        ),
        bool(has_digit or distinct & _NUMBERS or (unspaced and _CHINESE_NUMBER.search(lowered))),
        _names(text),
        bool(of_the_speaker) or "我" in unspaced,
        bool(cues_of_a_change(lowered, distinct)),
        sum({2 << crc32(word[:3].encode()) % SKETCH_BITS for word in said}) + may_be_a_fact,
        (MOST_VALUE_WORDS + 1) * (2 if unspaced else 1),
    )


def cues_of_a_change(lowered: str, words: set[str]) -> set[str]:
    return (words & _CHANGES).union(() if lowered.isascii() else _CHINESE_CHANGE.findall(lowered))


def _names(text: str) -> tuple[str, ...]:
    """Words with a capital inside a sentence, but not of someone who is being greeted."""
    before = (
        (text[max(0, match.start() - 8) : match.start()], match[0][1:])
        for match in _CAPITALISED.finditer(text)
    )
    names = [
        name
        for last, name in before
        if last[-1:].islower() and last.rpartition(" ")[2].lower() not in _GREETINGS
    ]
    return tuple(dict.fromkeys(names))[:MOST_NAMES]


def _as_repeated(text: str) -> str:
    text = " ".join(_PLAIN_CAPITALS.sub(lambda word: word[0].lower(), text).split())
    if (sentence := text.rstrip(".!。！"))[-1:].isalnum():
        text = sentence
    if text.isascii():
        return text
    return _SPACE_IN_UNSPACED.sub("", text[0].lower() + text[1:].translate(_NARROWED))
