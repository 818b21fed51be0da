"""What every analyzer offers, and what it makes of a query."""

from typing import NamedTuple, Protocol

ADMITTING_CREDIT = 0.5
VARIANT_MARK = "~"
"""Begins a token that only restates others, and so adds nothing to a passage's length."""
QUESTION_TOKEN = VARIANT_MARK + "?"
"""In a text that asks something. No query looks for it."""


class Variant(NamedTuple):
    """Another way to write a word, which counts for less."""

    tokens: tuple[str, ...]
    """A passage must hold them all."""
    credit: float
    """What it counts for, where the word itself counts for 1. From `ADMITTING_CREDIT` on, it also admits."""


class Word(NamedTuple):
    """One query term, as admission counts it."""

    text: str
    forms: tuple[tuple[str, ...], ...]
    """A passage holds the word when it holds every token of any one form."""
    variants: tuple[Variant, ...] = ()
    may_be_misspelt: bool = False
    """Whether an index should look for its `misspellings` too."""

    def is_among(self, tokens: set[str]) -> bool:
        admitting = (variant.tokens for variant in self.variants if variant.credit >= ADMITTING_CREDIT)
        return any(map(tokens.issuperset, (*self.forms, *admitting)))


class AnalyzedQuery(NamedTuple):
    words: tuple[Word, ...]
    """Distinct, in the query's order, without stop words."""
    weights: dict[str, float]
    """Every token that scores, with its multiplier in BM25. Includes all tokens of all forms, but not of variants."""


class Analyzer(Protocol):
    @property
    def version(self) -> str:
        """Stored beside the tokens. The same version always gives the same tokens."""

    def tokens(self, text: str) -> list[str]:
        """A document's tokens, repeats included. None is empty or holds whitespace."""

    def query(self, text: str) -> AnalyzedQuery: ...
