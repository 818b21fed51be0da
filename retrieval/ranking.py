"""What a channel is asked, and the ranking that it answers with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.context.dates import Period
from schemas.api.explanations import ChannelOutcome
from schemas.fields import tag_key

Reach = tuple[tuple[int, float], ...]
"""Neighbours in a thread, each as its offset (-1 is the previous record) and its weight."""


class Filter(NamedTuple):
    kind: str | None = None
    tag_keys: tuple[str, ...] = ()
    all_tags: bool = True
    thread: str | None = None
    since: int | None = None  # microseconds since 1970
    until: int | None = None

    def passes(self, kind: str | None, tags: Sequence[str]) -> bool:
        """For one artifact of a listing, which has no filter on context."""
        held = len(set(map(tag_key, tags)).intersection(self.tag_keys))
        needed = len(self.tag_keys) if self.all_tags else min(1, len(self.tag_keys))
        return self.kind in (None, kind) and held >= needed


NO_FILTER = Filter()


class WantedPriors(NamedTuple):
    length: float
    date: float
    author: float
    periods: tuple[Period, ...]
    utc_offset: int
    """Of the zone that the periods' days are in, in microseconds."""


class Pool(NamedTuple):
    """Candidates for the lexical channel to score as if they were the whole scope."""

    artifact_ids: tuple[str, ...]
    k1: float
    b: float


class Lookup(NamedTuple):
    """One search, as the channels see it."""

    family: str
    query: str
    filter: Filter
    depth: int
    coverage: float
    min_matched_terms: int
    min_similarity: float
    lexical_neighbours: Reach = ()
    vector_neighbours: Reach = ()
    centred: bool = False
    wants_spread: bool = False
    priors: WantedPriors | None = None
    wants_report: bool = False
    why: str | None = None
    pool: Pool | None = None
    among: tuple[str, ...] | None = None
    """In a large scope, the artifacts that a spread covers: these or, if there are none, the channel's candidates."""


class Spread(NamedTuple):
    """A channel's scores of all eligible heads, in the log's order, which every channel shares, or of some."""

    scores: NDArray[np.float64]
    """NaN for a head that has no vector."""
    mean: float
    deviation: float
    """0 if they all tie."""
    places: NDArray[np.intp]
    """Where the ranking's own candidates stand in these arrays."""
    priors: dict[str, NDArray[np.float32]]
    raws: NDArray[np.float64] | None = None
    """Only with a report."""

    def narrowed(self, places: NDArray[np.intp]) -> "Spread":
        priors = {name: values[places] for name, values in self.priors.items()}
        raws = None if self.raws is None else self.raws[places]
        return Spread(self.scores[places], self.mean, self.deviation, np.arange(len(places)), priors, raws)


class Verdict(NamedTuple):
    outcome: ChannelOutcome
    reason: str


class Report(NamedTuple):
    """What a channel did, for an explanation."""

    searched: int
    admitted: int
    terms: Sequence[Sequence[str]]
    """Of each candidate: the query's words that admitted it."""
    verdict: Verdict | None
    """On the artifact that `why` names, if it is eligible."""


class Ranking(NamedTuple):
    """A channel's candidates, best first. In columns, which cross between replicas faster than rows."""

    artifact_ids: Sequence[str] = ()
    revisions: Sequence[int] = ()
    scores: Sequence[float] = ()
    """Higher is better: BM25, or cosine."""
    ranks: Sequence[int] = ()
    """From 1, with gaps where a topic's further chunks stood."""
    parts: Sequence[int] = ()
    """Which of the artifact's passages matched best."""
    plain_cosines: Sequence[float] = ()
    """Only where the profile made other scores of them."""
    spread: Spread | None = None
    report: Report | None = None

    def raw(self, place: int) -> float:
        return (self.plain_cosines or self.scores)[place]


class ChannelResult(NamedTuple):
    """The answer of all channels of one type."""

    rankings: dict[str, Ranking]
    went_without: tuple[str, ...] = ()
    seconds: float = 0
    """In the channel's replica, with loading and embedding, which a group of searches shares."""
    query_vector: bytes | None = None
    """For a second call."""
