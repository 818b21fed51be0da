"""How much of a query each passage holds, alone and in its thread. These are the lexical channel's signals."""

import math
import re
from collections.abc import Sequence

import numpy as np

from retrieval.analysis.base import ADMITTING_CREDIT, Word
from retrieval.analysis.scripts import HAN, HAN_CHARACTER
from retrieval.analysis.stemming import stem
from retrieval.analysis.stop_words import word_set
from retrieval.context.neighbours import Links
from retrieval.index.postings import Occurrences
from retrieval.kernels import Floats, Ints, Longs, Out, Shorts, Singles, Table, kernel


def _stems(*lines: str) -> frozenset[str]:
    return frozenset(map(stem, word_set(*lines)))


# These frame a question, and are not its subject: `What did Ada say?`, `昨天发生了什么`.
_LIGHT_WORDS = _stems(
    "say said tell told talk mention ask write wrote think thought happen go going went get got up anything",
    "something everything thing kind sort now current currently latest view opinion",
    "previous previously former formerly before earlier originally not no can't don't didn't doesn't isn't won't",
    "说 说过 说话 讲 讲过 提 提到 提过 聊 问 写 发生 做 干 干什么 干嘛 干吗 忙 事 事情 话 去 叫",
    "以前 之前 原来 原先 现在 目前 最近 怎么说 看法 意见 觉得 认为 看 需要",
)
# Nor are these one by themselves, beside an author or a date.
_OVERVIEW_WORDS = _stems(
    "summarize summarise summary recap overview give show list remind event activity news plan schedule agenda",
    "suggest suggestion propose recommend reply comment message note memory discuss busy",
    "总结 回顾 安排 计划 日程 活动 发言 建议 提议 留言 消息 记录 内容 情况",
    "сказал сказала говорил говорила",
)
# Without any of the words. Among five records, IDF would make nothing of a word that three hold.
IMAGINED_RECORDS = 20
_PIECE = re.compile(rf"[^\W_{HAN}]+")
ONE_CHARACTER = 0.5  # what a Chinese word of one character weighs, since it is part of so many others
MOST_WORDS_NEEDED = 4  # of the rarest kind: a long query's other words do not count against a passage

COVERAGES = "coverage", "nearby", "fresh", "follow_up"
OWN, OTHERS, AGAIN, ADDED, BEFORE = range(5)  # the sums that they are made of
# Sets of places around a record, with a bit for each from four before it to four after.
ITSELF, TWO_BEFORE, EXCHANGE, EXCHANGE_BEFORE = 0b10000, 0b01100, 0b11000, 0b00110


def subject_weights(words: Sequence[Word], idfs: list[float], framing: str) -> list[float]:
    """The IDFs, with 0 for light words and for those in `framing`, which are the query's authors and dates."""
    return [
        0 if _token(word) in _LIGHT_WORDS or _is_in(word, framing) else idf
        for word, idf in zip(words, idfs, strict=True)
    ]


def has_a_subject(words: Sequence[Word], weights: list[float]) -> bool:
    return any(
        weight and _token(word) not in _OVERVIEW_WORDS for word, weight in zip(words, weights, strict=True)
    )


def _token(word: Word) -> str:
    return word.forms[0][0].strip("[]")


def _is_in(word: Word, framing: str) -> bool:
    if word.text.isascii() or not HAN_CHARACTER.match(word.text):
        pieces = (
            _PIECE.findall(word.text.removesuffix("'s"))
            if word.text[:2] in framing or word.text[0].isdigit()
            else ()
        )
        return bool(pieces) and set(_PIECE.findall(framing)).issuperset(pieces)
    # The segmenter may glue a name's end to the next word, as in `小明说`.
    rest = word.text.strip(framing)
    return not rest or (rest != word.text and rest in _LIGHT_WORDS)


def shares_of(words: Sequence[Word], weights: list[float], size: int) -> Floats:
    """What each word adds to a coverage, in a scope of that size."""
    smoothing = math.log1p(IMAGINED_RECORDS / (size + 1))
    weights = [
        weight and (weight + smoothing) * (ONE_CHARACTER if _is_one_character(word.text) else 1)
        for word, weight in zip(words, weights, strict=True)
    ]
    total = min(sum(weights), MOST_WORDS_NEEDED * (math.log(2 * size + 2) + smoothing)) or 1
    return np.array([weight / total for weight in weights], np.float64)


def _is_one_character(text: str) -> bool:
    return len(text) == 1 and HAN_CHARACTER.match(text) is not None


def coverages(
    rows: Singles,
    passages: Longs,
    shares: Floats,
    held: Occurrences,
    links: Links,
    most_lenders: float,
    passage_count: int,
) -> None:
    """Writes the COVERAGES of these distinct passages, which docs/ranking.md defines."""
    columns = np.zeros(passage_count, np.int32)
    _cover(rows, columns, passages, shares, ADMITTING_CREDIT, most_lenders, *(*held, *links[:4]))


@kernel
def _cover(
    rows: Out[Table[Singles]],
    columns: Out[Ints],
    wanted: Longs,
    shares: Floats,
    admitting_credit: float,
    most_lenders: float,
    edges: Longs,
    holders: Ints,
    credits: Floats,
    places: Ints,
    occupants: Ints,
    parts: Shorts,
    offsets: Longs,
) -> None:
    """`columns` begins all zero, and becomes a wanted passage's position plus 1, or -1 for one that only lends."""
    for passage in wanted[: len(wanted) if len(offsets) else 0]:
        place = places[passage - parts[passage]]
        for offset in offsets:
            if place >= 0 and occupants[place + offset] >= 0:
                columns[occupants[place + offset]] = -1
    for at, passage in enumerate(wanted):
        columns[passage] = at + 1
    sums, whereabouts = np.empty((len(wanted), 5)), np.empty(len(wanted), np.int16)
    touched = np.empty(len(wanted) + 1, np.int32)
    sums[:] = 0
    whereabouts[:] = 0
    for word, share in enumerate(shares):
        size = lenders = 0
        for credit in credits[edges[word] : edges[word + 1]]:
            lenders += credit >= admitting_credit
        for at in range(edges[word], edges[word + 1] if share else 0):
            holder = holders[at]
            column = columns[holder]
            if not column:
                continue
            if column > 0:
                sums[column - 1, OWN] += share * credits[at]
            if credits[at] < admitting_credit or not len(offsets):
                continue
            if column > 0:
                touched[size], size = column - 1, size + (whereabouts[column - 1] == 0)
                whereabouts[column - 1] |= ITSELF
            for offset in offsets[: len(offsets) if lenders <= most_lenders and places[holder] >= 0 else 0]:
                receiver = occupants[places[holder] - offset]
                while receiver >= 0:
                    column = columns[receiver]
                    if column > 0:
                        touched[size], size = column - 1, size + (whereabouts[column - 1] == 0)
                        whereabouts[column - 1] |= 1 << offset + 4
                    receiver = receiver + 1 if receiver + 1 < len(parts) and parts[receiver + 1] else -1
        for column in touched[:size]:
            bits, whereabouts[column] = whereabouts[column], 0
            sums[column, OTHERS] += share * (not bits & ITSELF)
            sums[column, AGAIN] += share * (bits & ITSELF != 0 and bits & TWO_BEFORE != 0)
            sums[column, ADDED] += share * (bits & EXCHANGE != 0 and not bits & EXCHANGE_BEFORE)
            sums[column, BEFORE] += share * (bits & EXCHANGE_BEFORE != 0)
    for at in range(len(wanted)):
        own = sums[at, OWN]
        rows[0, at], rows[1, at] = min(own, 1.0), min(own + sums[at, OTHERS], 1.0)
        rows[2, at] = min(max(own - sums[at, AGAIN], 0.0), 1.0)
        rows[3, at] = min(sums[at, BEFORE], 1.0) if sums[at, ADDED] > 0 else 0
