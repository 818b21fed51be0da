"""How much of a query each passage holds, alone and in its thread. These are the lexical channel's signals."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from retrieval.analysis.base import Word
from retrieval.analysis.scripts import HAN, HAN_CHARACTER
from retrieval.analysis.stemming import stem
from retrieval.analysis.stop_words import word_set
from retrieval.context.neighbours import FARTHEST, place_bits
from retrieval.index.postings import Occurrences
from retrieval.ranking import Floats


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
    if not HAN_CHARACTER.match(word.text):
        pieces = (
            _PIECE.findall(word.text.removesuffix("'s"))
            if word.text[:2] in framing or word.text[0].isdigit()
            else ()
        )
        return bool(pieces) and set(_PIECE.findall(framing)).issuperset(pieces)
    # The segmenter may glue a name's end to the next word, as in `小明说`.
    rest = word.text.strip(framing)
    return not rest or (rest != word.text and rest in _LIGHT_WORDS)


def coverages(
    held: Occurrences,
    around: Occurrences | None,
    words: Sequence[Word],
    weights: list[float],
    size: int,
    passage_count: int,
) -> dict[str, Floats]:
    """Each is a share of the words' weights; docs/ranking.md defines them. `around` is from `Links.whereabouts`."""
    smoothing = math.log1p(IMAGINED_RECORDS / (size + 1))
    weights = [
        weight and (weight + smoothing) * (ONE_CHARACTER if HAN_CHARACTER.fullmatch(word.text) else 1)
        for word, weight in zip(words, weights, strict=True)
    ]
    total = min(sum(weights), MOST_WORDS_NEEDED * (math.log(2 * size + 2) + smoothing))
    shares = np.array(weights) / (total or 1)
    own = np.bincount(held.passages, shares[held.tokens] * held.counts, passage_count)
    if around is None:
        return dict.fromkeys(("coverage", "nearby", "fresh"), np.minimum(own, 1.0))

    lent = _PLACES.take(around.counts.astype(np.intp), axis=1) * shares[around.tokens]
    others, again, added, before = (np.bincount(around.passages, row, passage_count) for row in lent)
    signals = np.minimum([own, own + others, np.maximum(own - again, 0), before * (added > 0)], 1.0)
    return dict(zip(("coverage", "nearby", "fresh", "follow_up"), signals, strict=True))


def _places() -> NDArray[np.bool_]:
    """For every set of holders, whether a word counts towards each of four sums."""

    def held_at(*offsets: int) -> NDArray[np.bool_]:
        return np.arange(2 << 2 * FARTHEST) & place_bits(*offsets) > 0

    itself, exchange, exchanges_before = held_at(0), held_at(0, -1), held_at(-2, -3)
    return np.array([~itself, itself & held_at(-1, -2), exchange & ~exchanges_before, exchanges_before])


_PLACES = _places()
