"""Telling whether two short texts say the same of one thing, but for the value."""

import functools
import re
from typing import NamedTuple

from retrieval.analysis.english import lexicon
from retrieval.analysis.normalization import fold_width_and_accents, simplified, straighten_apostrophes
from retrieval.analysis.scripts import HAN
from retrieval.analysis.segmenter import STOCK_SEGMENTER
from retrieval.analysis.stemming import stem
from retrieval.analysis.stop_words import STOP_WORDS, word_set
from retrieval.rescoring.traits import LONGEST_FACT, MOST_VALUE_WORDS, cues_of_a_change

MOST_FURTHER_WORDS = 6  # that only the newer has
EDGE = ""
LONG_WORD = 16  # characters; such a word seldom comes again

_WORD = re.compile(rf"([{HAN}]+)|[^\W{HAN}]+(?:[-.:,'][^\W{HAN}]+)*|[,;]")
_NEGATIONS = word_set("not no never longer don't doesn't isn't aren't can't 不 没 没有 不再 不是")
# A change that goes without the verb that it outdates, as `has moved to Ghent` does without `lives`.
_IMPLIED = [
    (word_set("moved relocated 搬"), word_set("live address home 住 住址 地址")),
    (word_set("joined switched 跳槽"), word_set("work job employ 工作 上班")),
]


class Fact(NamedTuple):
    words: list[str]
    """Stemmed, with its function words, and `EDGE` at both ends."""
    kinds: dict[str, str]
    """For each of its other words: `number`, `name`, `word`, or `cue` if it tells of a change."""
    cues: set[str]


def fact_in(text: str) -> Fact:
    text = straighten_apostrophes(simplified(fold_width_and_accents(text[:LONGEST_FACT].replace("，", ","))))
    words, kinds, cues = [EDGE], {}, set[str]()
    for match in _WORD.finditer(text):
        for word in STOCK_SEGMENTER.cut(match[0]) if match[1] else [match[0].removesuffix("'s")]:
            is_first = not match.start()
            token, kind, own = _remembered(word, is_first) if len(word) < LONG_WORD else _read(word, is_first)
            words.append(token)
            cues.update(own)
            if kind:
                kinds[token] = kind
    return Fact([*words, EDGE], kinds, cues)


def _read(word: str, is_first: bool) -> tuple[str, str | None, tuple[str, ...]]:
    """Its stem, its kind unless it is a function word, and its cues."""
    lowered, kind = word.lower(), None
    cues = tuple(cues_of_a_change(lowered, {lowered}))
    if lowered not in STOP_WORDS and word not in ",;":
        is_name = word[0].isupper() and not (is_first and lowered in lexicon().words)
        kind = "number" if any(map(str.isnumeric, word)) else "name" if is_name else "cue" if cues else "word"
    return stem(lowered), kind, cues


_remembered = functools.lru_cache(8192)(_read)  # 3 MB


def replaces(new: Fact, old: Fact, asked: set[str], holds_as_much: bool, may_name_the_new: bool) -> bool:
    """`asked` are the query's words, of which the newer may hold as much as the older."""
    subject = asked & old.kinds.keys()
    if holds_as_much and _differ_in_one_word(new, old, asked, bool(subject)):
        return True
    values = old.kinds.keys() - asked
    others = {word for word in new.kinds.keys() - old.kinds.keys() if new.kinds[word] != "cue"}
    others, gone = others if may_name_the_new else others - asked, values - new.kinds.keys()
    if (
        not (subject and values and others)
        or len(gone) > MOST_VALUE_WORDS
        or len(others) > MOST_FURTHER_WORDS
    ):
        return False
    if not (shared := subject & new.kinds.keys()) or _is_about_another(new, old, shared, others, values):
        return False
    if lacking := subject - shared:
        return any(new.cues & cues and lacking <= outdated for cues, outdated in _IMPLIED)
    return holds_as_much and (bool(new.cues - old.cues) or _has_its_frame(new, old, gone or values, others))


def _differ_in_one_word(new: Fact, old: Fact, asked: set[str], is_asked_about: bool) -> bool:
    """In a negation, or in the last word. Without a word of the query, that must be a name or a number."""
    affirmed = [
        [word for word in fact.words if word not in _NEGATIONS and fact.kinds.get(word) != "cue"]
        for fact in (new, old)
    ]
    if affirmed[0] == affirmed[1]:
        return is_asked_about and _NEGATIONS.isdisjoint(new.words) != _NEGATIONS.isdisjoint(old.words)
    (*frame, value, _), (*old_frame, old_value, _) = affirmed  # each has its two edges at least
    is_specific = new.kinds.get(value) == old.kinds.get(old_value) and new.kinds.get(value) in (
        "name",
        "number",
    )
    return (
        frame == old_frame and len(frame) > 2 and old_value not in asked and (is_asked_about or is_specific)
    )


def _is_about_another(new: Fact, old: Fact, subject: set[str], others: set[str], values: set[str]) -> bool:
    """`Ada's sister works at…` has a further word in or before the subject, where the older has no value."""
    return bool(_places(new, subject, others) - _places(old, subject, values))


def _places(fact: Fact, subject: set[str], words: set[str]) -> set[str]:
    """The subject's words that one of these precedes: the first directly, and the others since the last."""
    places, is_pending, has_begun = set(), False, False
    for word in fact.words:
        if word in subject:
            places |= {word} if is_pending else set()
            is_pending, has_begun = False, True
        elif word in words:
            is_pending = True
        elif word in (",", "and") or not (has_begun or word == "的" or word in fact.kinds):
            is_pending = False
    return places


def _has_its_frame(new: Fact, old: Fact, values: set[str], others: set[str]) -> bool:
    """Whether another value stands where the older's did. One that is a plain word must be all that differs."""
    lost = [at for at, word in enumerate(old.words) if word in values]
    has_one_gap = all(word in values or word not in old.kinds for word in old.words[lost[0] : lost[-1]])
    return any(has_one_gap or "word" not in slot for slot in _slots(old, values) & _slots(new, others))


def _slots(fact: Fact, values: set[str]) -> set[tuple[str, ...]]:
    """Where its values stand: each one's kind, with the word before it and with the word after."""
    slots: set[tuple[str, ...]] = set()
    for before, word, after in zip(fact.words, fact.words[1:], fact.words[2:], strict=False):
        if word in values and before != EDGE:
            slots.add((before, fact.kinds[word]))
        if word in values and (before == EDGE or after in fact.kinds):
            slots.add((EDGE, fact.kinds[word], after))
    return slots
