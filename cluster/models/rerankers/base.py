"""The interface that every reranker stands behind."""

from typing import Protocol


class Reranker(Protocol):
    async def is_latin_only(self) -> bool:
        """Whether text in other scripts is beyond it."""

    async def score(self, query: str, texts: list[str], scope_id: str = "") -> list[float | None]:
        """Each text's relevance, higher being better; None for a text that the reranker left out."""
