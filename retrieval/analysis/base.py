"""What every analyzer offers, and what it makes of a query."""

from typing import NamedTuple, Protocol


class Word(NamedTuple):
    """One query term, as admission counts it."""

    text: str
    forms: tuple[tuple[str, ...], ...]
    """A passage holds the word when it holds every token of any one form."""


class AnalyzedQuery(NamedTuple):
    words: tuple[Word, ...]
    """Distinct, in the query's order, without stop words."""
    weights: dict[str, float]
    """Every token that scores, with its multiplier in BM25. Includes all tokens of all forms."""


class Analyzer(Protocol):
    @property
    def version(self) -> str:
        """Stored beside the tokens. The same version always gives the same tokens."""

    def tokens(self, text: str) -> list[str]:
        """A document's tokens, repeats included. None is empty or holds whitespace."""

    def query(self, text: str) -> AnalyzedQuery: ...
