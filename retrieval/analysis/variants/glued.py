"""Words that are glued to others: in Chinese by the segmenter, and in Korean by particles."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

from retrieval.analysis.base import ADMITTING_CREDIT, Variant
from retrieval.analysis.scripts import HANGUL
from retrieval.analysis.segmenter import Segmenter, verb_characters
from retrieval.analysis.unspaced import form_of

HEAD_CREDIT = 0.7  # a compound's last part says what it is about
PARTICLE_CREDIT = 0.9
RAREST_WORD = 3  # dictionary count; rarer entries are mostly accidents
RARE_WORD = 100  # dictionary count
COMMON_ALONE = 500  # dictionary count from which a character is a word by itself

_HANGUL_WORD = re.compile(f"[{HANGUL}]+")
_PARTICLE = (
    "에서|에게|한테|께서|으로|부터|까지|보다|처럼|이랑|하고|마다|밖에|조차|이나|입니다|이에요|예요|이다|이야"
    "|은|는|이|가|을|를|에|의|와|과|도|만|로|랑|들"
)
_LAST_PARTICLE = re.compile(f"(?<=.)(?:{_PARTICLE})$")
_MOST_PARTICLES = 3


def glued_variants(
    words: list[str], segmenter: Segmenter, stop_words: frozenset[str]
) -> dict[str, list[Variant]]:
    """For the consecutive words of one run."""
    if _HANGUL_WORD.fullmatch(words[0]):
        return {word: list(_without_particles(word)) for word in words}
    variants = {word: list(_noun_of(word, segmenter, stop_words)) for word in words}
    run, edges = "".join(words), [0, *accumulate(map(len, words))]
    spans = [span for span in pairwise(edges) for _ in range(*span)]  # each character's word
    for start, end in segmenter.words_in(run):
        if (other := run[start:end]) in stop_words or segmenter.frequency(other) < RAREST_WORD:
            continue
        for first, last in dict.fromkeys(spans[start:end]):
            if not segmenter.is_own(run[first:last]) and not (
                start <= first and last <= end and last - first > 1
            ):
                credit = HEAD_CREDIT if end == last and first < start else ADMITTING_CREDIT
                variants[run[first:last]].append(Variant(form_of(other), credit))
    return variants


def _noun_of(word: str, segmenter: Segmenter, stop_words: frozenset[str]) -> Iterator[Variant]:
    """Of two characters, one of them a verb: the `茶` of `喝茶`, and the `猫` of the rare `猫叫`."""
    if len(word) != 2 or len(nouns := [each for each in word if each not in verb_characters()]) != 1:
        return
    is_loose = nouns[0] == word[1] or segmenter.frequency(word) < RARE_WORD
    if (
        is_loose
        and nouns[0] not in stop_words
        and segmenter.frequency(nouns[0]) >= max(COMMON_ALONE, segmenter.frequency(word))
    ):
        yield Variant((nouns[0],), ADMITTING_CREDIT)


def _without_particles(word: str) -> Iterator[Variant]:
    for _ in range(_MOST_PARTICLES):
        word, taken = _LAST_PARTICLE.subn("", word)
        if taken:
            # One syllable alone is in many other words.
            yield Variant(form_of(word), PARTICLE_CREDIT if len(word) > 1 else ADMITTING_CREDIT)
