"""What a polite prompt asks about, without its greetings, apologies and thanks."""

import re
from typing import NamedTuple

from retrieval.analysis.normalization import simplified, straighten_apostrophes
from retrieval.analysis.scripts import HAN
from retrieval.analysis.segmenter import STOCK_SEGMENTER
from retrieval.analysis.stop_words import STOP_WORDS, word_set

FEWEST_CHARACTERS = 12
MOST_WORDS_OF_AN_ASIDE = 3  # of substance
FEWEST_COURTESIES = 3  # in a prompt with fewer, they may well be its subject

_GREETINGS = word_set(
    "hi hello hey greetings sorry apologies apologise apologize excuse pardon forgive thanks thank cheers please",
    "appreciate appreciated grateful",
    "哎呀 哎 唉 你好 您好 嗨 哈喽 早上好 下午好 晚上好 不好意思 抱歉 对不起 打扰 冒昧",
    "谢谢 谢谢您 多谢 感谢 非常感谢 辛苦 拜托",
)
_ASKING = word_set(
    "kindly wondering wonder wondered remember recall remind tell know look check find search dig pull",
    "ask asking curious",
    "请 请问 麻烦 劳驾 帮 帮忙 记得 回忆 回想 想想 提醒 告诉 知道",
    "查 查查 查一查 查一下 查找 找 找找 看看 看 问 问问 问一问 问下 请教",
)
_PADDING = word_set(
    "bother bothering trouble troubling possibly perhaps maybe happen happened chance mind kind able help need",
    "want wanted like love really actually still ever again ago back earlier previously once time point moment",
    "minute second sec quick quickly question favour favor anything something everything whatever thing things",
    "told mentioned mention said say talked spoke discussed shared noted saved stored notes memory memories",
    "information details regarding concerning advance lot million great lovely wonderful up out let if not no rush",
    "okay ok oh um well sure think believe forgot forgotten completely totally can't don't couldn't wouldn't isn't",
    "一下 一句 印象 很久 很久以前 耽误",
    "聊到 找找看 记性 不行 想 想要 想问 下 之前 以前 上次 前 阵子 前段时间 提 提过 提到",
    "提起 说 说过 讲 讲过 聊 聊过 记录 相关 有关 事 事情 事儿 情况 信息",
    "内容 问题 东西 方便 能不能 可不可以 不能 不 没 忘 忘记 忘了 记 不清 记不清",
    "好像 到底 一直 突然 实在 真是 真的 非常 十分 太 再 来着 哈 呗 嗯 助手",
)
_COURTESIES = _GREETINGS | _ASKING | _PADDING
_ABOUT = word_set(
    "about regarding what which who when where why how told said mentioned 关于 提 提过 说 说过 聊到"
)
_ASIDES = word_set("you your you're you've you'd if unless hope memory forgetful 你 您 要是 如果 记性 脑子")
# Without one of these, a query is spared the rest.
_SIGNS = word_set(
    "hi hello hey sorry apologies excuse thank thanks please kindly wondering appreciate grateful you"
)
_CHINESE_SIGN = re.compile(
    "[你您]好|不好意思|抱歉|打[扰擾]|[谢謝]|麻[烦煩]|[请請][问問你您帮幫教]|[帮幫]我|[记記]得"
)
_WORD = re.compile("[a-z]+")
_BETWEEN_CLAUSES = re.compile(r"(?<=[,.;:!?…])\s+|(?<=[，。；！？～\n])| [-–—] ")
_TIME_OF_DAY = re.compile(r"\b[Gg]ood (?:morning|afternoon|evening|day)\b")
_UNIT = re.compile(rf"([{HAN}]+)|[^\W{HAN}]+(?:['-][a-z]+)*")
_QUOTED = re.compile('["“「《`]')


class _Unit(NamedTuple):
    word: str
    start: int
    end: int
    is_name: bool
    """Whether it has a capital inside its clause."""

    @property
    def is_courtesy(self) -> bool:
        return self.word in _COURTESIES and not self.is_name

    @property
    def is_substance(self) -> bool:
        return self.is_name or not (self.word in _COURTESIES or self.word in STOP_WORDS)


def content_of(prompt: str) -> str:
    """Any other query is returned as it is, and so is one that is nothing but courtesy."""
    if len(prompt) < FEWEST_CHARACTERS or not _has_a_sign(prompt.lower()):
        return prompt
    clauses = [
        (clause, _units(clause)) for clause in _BETWEEN_CLAUSES.split(_TIME_OF_DAY.sub("hello", prompt))
    ]
    if sum(unit.is_courtesy for _, units in clauses for unit in units) < FEWEST_COURTESIES:
        return prompt
    contents = [
        (content, _is_an_aside(units)) for clause, units in clauses if (content := _content(clause, units))
    ]
    kept = [content for content, is_an_aside in contents if not is_an_aside] or [
        content for content, _ in contents
    ]
    return " ".join(kept) or prompt


def _has_a_sign(lowered: str) -> bool:
    signs = _SIGNS.intersection(_WORD.findall(lowered))
    if signs == {"you"} and not any(f"{verb} you" in lowered for verb in ("can", "could", "would", "do")):
        signs = frozenset()
    return bool(signs or (not lowered.isascii() and _CHINESE_SIGN.search(lowered)))


def _units(clause: str) -> list[_Unit]:
    units: list[_Unit] = []
    for match in _UNIT.finditer(straighten_apostrophes(clause)):
        at = match.start()
        for word in STOCK_SEGMENTER.cut(simplified(match[0])) if match[1] else [match[0]]:
            is_name = bool(units) and word[0].isupper() and word.partition("'")[0] != "I"
            units.append(_Unit(word.lower(), at, at := at + len(word), is_name))
    return units


def _content(clause: str, units: list[_Unit]) -> str:
    """From the last courtesy before its first word of substance, to the first thanks after its last."""
    if _QUOTED.search(clause):
        return clause.strip()
    if not (substance := [at for at, unit in enumerate(units) if unit.is_substance]):
        return ""
    start = max((unit.end for unit in units[: substance[0]] if unit.is_courtesy), default=0)
    end = min((unit.start for unit in units[substance[-1] + 1 :] if unit.word in _GREETINGS), default=None)
    return clause[start:end].strip()


def _is_an_aside(units: list[_Unit]) -> bool:
    """Such as `you're a star`: short, about the listener, a condition or one's own memory. It asks nothing."""
    substance = [at for at, unit in enumerate(units) if unit.is_substance]
    if not 0 < len(substance) <= MOST_WORDS_OF_AN_ASIDE or any(unit.is_name for unit in units):
        return False
    leading = {unit.word for unit in units[: substance[-1]]}
    return leading.isdisjoint(_ASKING | _ABOUT) and any(unit.word in _ASIDES for unit in units)
