"""What a channel is asked, and the ranking that it answers with."""

from collections.abc import Sequence
from typing import NamedTuple

from schemas.fields import tag_key


class Filter(NamedTuple):
    kind: str | None = None
    tag_keys: tuple[str, ...] = ()
    all_tags: bool = True

    def passes(self, kind: str | None, tags: Sequence[str]) -> bool:
        """For one artifact. `Timeline.eligible` does the same for a whole scope."""
        held = len(set(map(tag_key, tags)).intersection(self.tag_keys))
        needed = len(self.tag_keys) if self.all_tags else min(1, len(self.tag_keys))
        return self.kind in (None, kind) and held >= needed


class Lookup(NamedTuple):
    """One search, as the channels see it."""

    family: str
    query: str
    filter: Filter
    depth: int
    coverage: float
    min_matched_terms: int
    min_similarity: float


class Ranking(NamedTuple):
    """A channel's candidates, best first. In columns, which cross between replicas faster than rows."""

    artifact_ids: Sequence[str] = ()
    revisions: Sequence[int] = ()
    scores: Sequence[float] = ()
    """Higher is better: BM25, or cosine."""
    ranks: Sequence[int] = ()
    """From 1, with gaps where an artifact's further passages stood."""
    parts: Sequence[int] = ()
    """Which of the artifact's passages matched best."""


class Findings(NamedTuple):
    """The answer of all channels of one type."""

    rankings: dict[str, Ranking]
    went_without: tuple[str, ...] = ()
