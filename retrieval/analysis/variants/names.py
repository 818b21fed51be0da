"""Names that are spelt like function words: `Will`, `IT`, `The Who`."""

import re

from retrieval.analysis.base import VARIANT_MARK, Variant, Word
from retrieval.analysis.stemming import stem
from retrieval.analysis.stop_words import ENGLISH, word_set
from retrieval.analysis.terms import Term

LOWER_CASE_CREDIT = 0.2  # there it is nearly always the function word
MOST_KEYWORDS = 3

_CAPITALISED = re.compile(r"\b[A-Z][A-Za-z]+\b(?!'(?!s\b))", re.ASCII)
_WORD = re.compile("[A-Za-z]+")
_IN_A_SENTENCE = re.compile(r"[\w,&] \(?$|[^\W\x00-\x7f]$")
_FIRST_NAMES = word_set("Will Can")
_AFTER_A_VERB = re.compile(
    r" (?:I|you|he|she|it|we|they|the|this|that|there|my|be|do|not)\b|[^.!\n]{0,200}\?"
)
_ALSO_NAMES = word_set("An Do So Per")
_BEFORE_A_VERB = re.compile(r" (?:is|was|has|had|will) (?!I\b|it\b|he\b|she\b|th|my\b)")
_OFTEN_NAMES = word_set("it us who will")


def name_tokens(text: str) -> list[str]:
    return list(map(_token, _names_in(text)))


def name_terms(text: str) -> list[Term]:
    names = _names_in(text)
    if "will's" in text:
        names.append("will")
    terms = []
    for name in names:
        variant = Variant((stem(name.lower()),), LOWER_CASE_CREDIT)
        terms.append(Term(Word(name.lower(), ((_token(name),),), (variant,)), {_token(name): 1.0}))
    return terms


def possible_names(lowered: str) -> dict[str, float]:
    """The weights for a few keywords typed without capitals, such as `it budget`. They admit nothing."""
    words = lowered.split()
    if len(words) > MOST_KEYWORDS or len(function_words := ENGLISH.intersection(words)) != 1:
        return {}
    return {_token(word): 1.0 for word in function_words & _OFTEN_NAMES}


def _token(name: str) -> str:
    return f"{VARIANT_MARK}^{name.lower()}"


def _names_in(text: str) -> list[str]:
    names = [
        match[0] for match in _CAPITALISED.finditer(text) if match[0].lower() in ENGLISH and _is_name(match)
    ]
    if len(set(names)) > 1 and not any(word.islower() for word in _WORD.findall(text)):
        return []  # all of it is in capitals, or in a headline's
    return names


def _is_name(match: re.Match[str]) -> bool:
    text, (start, end) = match.string, match.span()
    if match[0].isupper() or _IN_A_SENTENCE.search(text[max(0, start - 3) : start]):
        return True
    if _BEFORE_A_VERB.match(text, end) and match[0] in _ALSO_NAMES:
        return True
    return match[0] in _FIRST_NAMES and (text.startswith("'s", end) or not _AFTER_A_VERB.match(text, end))
