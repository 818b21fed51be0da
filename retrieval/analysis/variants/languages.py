"""Stems of German, French, Spanish, Russian and Arabic words."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from retrieval.analysis.base import VARIANT_MARK, Variant
from retrieval.analysis.english import lexicon
from retrieval.analysis.normalization import compose, fold_width_and_accents
from retrieval.analysis.stemming import stem_in
from retrieval.analysis.stop_words import BY_LANGUAGE, ENGLISH

CREDIT = 0.9
SHORTEST_STEM = 3  # letters
IN_LATIN_LETTERS = ("german", "french", "spanish")

_LATIN_WORD = re.compile("[a-zß-öø-ɏ]+")
_BY_SCRIPT = {"russian": re.compile("[а-яё]+"), "arabic": re.compile("[\u0621-\u064a]+")}
_ELISION = re.compile(r"\b(?:[cdjlmnst]|qu)['’](?=[^\W\d]{2})", re.IGNORECASE)
_ARABIC_PARTICLES = re.compile("([وف]?)([بلك]?)")  # `and`, `so`; then `with`, `for`, `like`
_ARABIC_POSSESSED = re.compile("ت(?:ي|ه|ها|هم|ك|كم|نا)$")  # `my`, `her` and so on turn a final ة into ت
_FOREIGN_FUNCTION_WORDS = frozenset().union(*(BY_LANGUAGE[language] for language in IN_LATIN_LETTERS))


class Foreign(NamedTuple):
    """What a text holds in those languages."""

    words: list[tuple[str, str]]
    """Each word in lower case, once with each language that it may be in."""
    stop_words: frozenset[str]


def without_elisions(text: str) -> str:
    """`l'école` is `école`, but `O'Brien` stays."""
    return _ELISION.sub("", text) if "'" in text or "’" in text else text


def foreign_in(text: str, folded: str, is_query: bool = False) -> Foreign:
    """The stemmers for Latin letters need the accents, which `folded` has lost. Both are in lower case."""
    languages, are_shown = _latin_languages(_LATIN_WORD.findall(folded), is_query)
    spelt = _LATIN_WORD.findall(compose(text)) if languages else []
    if not (are_shown or is_query):
        spelt = [word for word in spelt if word not in lexicon().words]
    words = [(word, language) for word in spelt for language in languages]
    shown = list(languages) if are_shown else []
    for language, pattern in () if folded.isascii() else _BY_SCRIPT.items():
        if found := pattern.findall(folded):
            words += [(word, language) for word in found]
            shown.append(language)
    return Foreign(words, frozenset().union(*map(BY_LANGUAGE.__getitem__, shown)))


def latin_language_of(text: str) -> str:
    """English, unless its function words show another."""
    languages, are_shown = _latin_languages(
        _LATIN_WORD.findall(fold_width_and_accents(text).lower()), is_query=True
    )
    return languages[0] if are_shown else "english"


def stem_tokens(foreign: Foreign) -> Iterator[str]:
    for _, tokens in _stems_by_word(foreign):
        yield from tokens


def stem_variants(foreign: Foreign) -> Iterator[tuple[str, Variant]]:
    for word, tokens in _stems_by_word(foreign):
        yield from ((word, Variant((token,), CREDIT)) for token in tokens)


def _latin_languages(words: list[str], is_query: bool) -> tuple[tuple[str, ...], bool]:
    """None for English. Also whether function words show them, or they are only possible."""
    english, known = sum(map(ENGLISH.__contains__, words)), lexicon().words
    telling = [word for word in words if word in _FOREIGN_FUNCTION_WORDS and word not in known]
    if len(telling) > english:
        counts = {
            language: sum(word in BY_LANGUAGE[language] for word in words) for language in IN_LATIN_LETTERS
        }
        return tuple(language for language, count in counts.items() if count == max(counts.values())), True
    # A keyword such as `chats` may be in any language, and a stem that no document has costs a query little.
    may_be_foreign = (
        not english if is_query else 2 * sum(map(known.__contains__, words)) <= len(words) > 3 * english
    )
    return IN_LATIN_LETTERS if may_be_foreign else (), False


def _stems_by_word(foreign: Foreign) -> Iterable[tuple[str, list[str]]]:
    by_word: dict[str, dict[str, None]] = {}
    for word, language in dict.fromkeys(foreign.words):
        if (folded := fold_width_and_accents(word)) not in foreign.stop_words:
            spellings = _arabic_spellings(word) if language == "arabic" else dict.fromkeys((word, folded))
            own = (fold_width_and_accents(stem_in(language, spelling)) for spelling in spellings)
            by_word.setdefault(folded, {}).update(dict.fromkeys(own))
    mark = 2 * VARIANT_MARK
    return (
        (word, [mark + each for each in own if len(each) >= SHORTEST_STEM]) for word, own in by_word.items()
    )


def _arabic_spellings(word: str) -> Iterable[str]:
    """With and without what may be particles, since the stemmer takes off only some, and some roots' letters too."""
    particles = _ARABIC_PARTICLES.match(word := _ARABIC_POSSESSED.sub("ة", word))
    assert particles is not None
    bare = dict.fromkeys((word, word[particles.end(1) :], word[particles.end() :]))
    # The article keeps the stemmer off a root's first letter.
    return [
        each if each.startswith(("ال", "لل")) else "ال" + each for each in bare if len(each) >= SHORTEST_STEM
    ]
