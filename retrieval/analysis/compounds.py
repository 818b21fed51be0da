"""Words of scripts that use spaces, from `deployed` to identifiers, versions and addresses.

A compound splits into segments, those into atoms, and those into parts. A document stores every level, so
each can be asked for:

    compound  src/getUserName.py
    segments  src, getUserName.py
    atoms     src, getUserName, py
    parts     src, get, User, Name, py
"""

import re

from retrieval.analysis.base import Word
from retrieval.analysis.scripts import word_pattern
from retrieval.analysis.stemming import stem
from retrieval.analysis.stop_words import ENGLISH_CLITICS
from retrieval.analysis.terms import Term, single_token_term

# Shared among a word's parts. The whole weighs 1, which keeps a long text that has it above a short one
# that has only the parts.
_PARTS_WEIGHT = 0.5

_SHORT_HASH = 7  # hex digits, as git abbreviates
_FULL_HASH = 32  # hex digits of MD5, the shortest digest in common use
_VERSION_DEPTH = 4  # numbers in the longest stored prefix of a version

_SEGMENT_BREAK = re.compile(r"://|::|[/\\@]")
_ATOM_BREAK = re.compile(r"[-&:,]|(?<!\d)\.|\.(?!\d)")
_PART = re.compile(
    r"\d+(?:\.\d+)*"
    r"|[A-Za-z](?:\+\+|#)"
    r"|[A-Z]{2,}(?=s(?![a-z]))"  # `URLs`
    r"|[A-Z]+(?![a-z])"
    r"|(?!(?<=[A-Z]{2})s(?![a-z]))[A-Z]?[^\dA-Z_'+#.]+"
)
_MIXED_CASE_RUN = re.compile(r"(?<![A-Za-z])[A-Za-z]+[A-Z][A-Za-z]*")  # `OAuth` in `OAuth2`
_HEX = re.compile(rf"(?=[a-f]*[0-9])[0-9a-f]{{{_SHORT_HASH},}}")
_VERSION = re.compile(r"v\d+(?:\.\d+)+")
_THOUSANDS = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_ALSO_WRITTEN_SOLID = re.compile(r"[a-z]+-[a-z]+|[a-z](?:\.[a-z])+")  # `e-mail`, `U.S.A`
_ALTERNATIVES = re.compile(r"[A-Za-z]{3,}/[A-Za-z]{3,}")  # `cats/dogs` is two words, `I/O` one


def compound_pattern(excluded: str) -> str:
    """Matches one compound whose letters lie outside the excluded scripts."""
    sharp = r"[A-Za-z]#(?![A-Za-z])"
    plus_plus = r"(?<=[A-Za-z])\+\+"
    atom = rf"(?:{sharp}|{word_pattern(excluded)}(?:{plus_plus})?)(?:'s\b)?"
    joint = r"(?:[-./\\@&]|://|::|(?<=\d):(?=\d)|(?<=\d),(?=\d{3}(?!\d)))"
    return rf"{atom}(?:{joint}{atom})*"


def split_alternatives(compound: str) -> list[str]:
    return compound.split("/") if _ALTERNATIVES.fullmatch(compound) else [compound]


def compound_tokens(compound: str) -> list[str]:
    """What a document stores for the compound, each token once."""
    if _is_plain_word(compound):
        return [stem(compound.casefold())]
    compound = _without_clitic(compound)
    tokens = _spellings(compound)
    for segment in _SEGMENT_BREAK.split(compound):
        tokens += _spellings(segment)
        for atom in _atoms(segment):
            tokens += _spellings(atom)
            tokens += _atom_tokens(atom)
    return [token for token in dict.fromkeys(tokens) if token.strip("_")]


def compound_term(compound: str) -> Term | None:
    """How a query looks for the compound. None if it is nothing but underscores."""
    text = compound.casefold()
    if _is_plain_word(compound):
        return single_token_term(text, stem(text))
    compound = _without_clitic(compound)
    atoms = [atom for segment in _SEGMENT_BREAK.split(compound) for atom in _atoms(segment)]
    parts = tuple(dict.fromkeys(part for atom in atoms for part in _parts(atom)))
    if not parts:
        return None

    whole, *other_spellings = _spellings(compound)
    forms = [(token,) for token in (whole, *other_spellings, *_hash_abbreviations(whole))]
    weights = {token: _PARTS_WEIGHT for (token,) in forms}
    # Inner identifiers only add to the score: a text that has one has its parts too.
    inner = dict.fromkeys([*parts, *(_spellings(atom)[0] for atom in atoms)])
    inner.pop(whole, None)
    for token in inner:
        weights.setdefault(token, _PARTS_WEIGHT / len(inner))
    weights[whole] = 1.0
    return Term(Word(text, tuple(dict.fromkeys([*forms, parts]))), weights)


def _is_plain_word(text: str) -> bool:
    return text.isalpha() and (text == text.lower() or text.istitle() or text.isupper())


def _without_clitic(text: str) -> str:
    """`Caroline's` is Caroline, and `we've` is we. `didn't` stays: its ending is the negation."""
    base, apostrophe, ending = text.rpartition("'")
    return base if base and apostrophe + ending.lower() in ENGLISH_CLITICS else text


def _spellings(text: str) -> list[str]:
    """Tokens that stand for all of the text. The first is the same whatever the letter case."""
    folded = text.casefold()
    if folded.isalpha():
        # The stem is what `getusers` asks for; the exact spelling tells `getUsers` from `getUser`.
        return [stem(folded)] if _is_plain_word(text) else [stem(folded), folded]
    if _THOUSANDS.fullmatch(folded):
        return [folded.replace(",", "")]
    if _ALSO_WRITTEN_SOLID.fullmatch(folded):
        return [folded, stem(folded.replace("-", "").replace(".", ""))]
    return [folded]


def _atoms(segment: str) -> list[str]:
    return [_without_clitic(atom) for atom in _ATOM_BREAK.split(segment)]


def _parts(atom: str) -> list[str]:
    folded = atom.casefold()
    if folded.endswith("n't") or _is_hash(folded):
        return [folded]
    if _VERSION.fullmatch(folded):
        return [folded[1:]]
    return [stem(part.casefold()) for part in _PART.findall(atom)]


def _atom_tokens(atom: str) -> list[str]:
    """The parts, and the shortened forms by which people refer to names, hashes and versions."""
    folded = atom.casefold()
    if _is_hash(folded):
        return [_hash_start(folded)] if len(folded) > _SHORT_HASH else []
    is_version = _VERSION.fullmatch(folded) is not None
    tokens = ["v"] if is_version else [stem(run.lower()) for run in _MIXED_CASE_RUN.findall(atom)]
    for part in _parts(atom):
        tokens.append(part)
        if "." in part and part[0].isdigit():
            numbers = part.split(".")
            tokens += (".".join(numbers[:count]) for count in range(1, min(len(numbers), _VERSION_DEPTH + 1)))
            if is_version or len(numbers) > 2:  # the 14 of 3.14 is no number of its own
                tokens += numbers
    return tokens


def _is_hash(folded: str) -> bool:
    return _HEX.fullmatch(folded) is not None and (len(folded) >= _FULL_HASH or not folded.isdigit())


def _hash_start(folded: str) -> str:
    return folded[:_SHORT_HASH] + "*"


def _hash_abbreviations(folded: str) -> list[str]:
    """An abbreviation finds the full hash and the reverse, but one full hash never finds another."""
    if not _HEX.fullmatch(folded):
        return []
    return [folded[:_SHORT_HASH] if len(folded) >= _FULL_HASH else _hash_start(folded)]
