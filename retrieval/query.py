"""The part of a search's plan that the channels and their indexes get."""

from collections.abc import Sequence
from typing import NamedTuple

from retrieval.context.dates import Period
from schemas.fields import tag_key

Window = tuple[tuple[int, float], ...]
"""Neighbours in a thread, each as its offset (-1 is the previous record) and its weight."""
PriorWeights = tuple[tuple[str, float], ...]
"""Priors, each as its name in `PRIORS` and its weight."""


class Filter(NamedTuple):
    kind: str | None = None
    tag_keys: tuple[str, ...] = ()
    all_tags: bool = True
    thread: str | None = None
    since: int | None = None  # microseconds since 1970
    until: int | None = None

    def passes(self, kind: str | None, tags: Sequence[str]) -> bool:
        """Tests one artifact of a listing, which has no filter on thread or time."""
        held = len(set(map(tag_key, tags)).intersection(self.tag_keys))
        needed = len(self.tag_keys) if self.all_tags else min(1, len(self.tag_keys))
        return self.kind in (None, kind) and held >= needed


NO_FILTER = Filter()
OWN_CANDIDATES: tuple[str, ...] = ()


class Pool(NamedTuple):
    """Candidates for the lexical channel to score as if they were the whole scope."""

    artifact_ids: tuple[str, ...]
    k1: float
    b: float


class ChannelQuery(NamedTuple):
    text: str
    filter: Filter = NO_FILTER
    depth: int = 10
    coverage: float = 0
    min_matched_terms: int = 1
    min_similarity: float = 0
    lexical_neighbours: Window = ()
    vector_neighbours: Window = ()
    centred: bool = False
    priors: PriorWeights = ()
    periods: tuple[Period, ...] = ()
    utc_offset: int = 0  # of the zone that the periods' days are in, in microseconds
    wants_distribution: bool = False
    wants_report: bool = False
    why: str | None = None
    pool: Pool | None = None
    distribution_ids: tuple[str, ...] | None = None
    """The artifacts that the distribution lists. None is all, and `OWN_CANDIDATES` the channel's own."""
