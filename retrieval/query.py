"""The part of a search's plan that the channels and their indexes get."""

from typing import NamedTuple

from retrieval.context.dates import Period
from schemas.api.where import Condition

Window = tuple[tuple[int, float], ...]
"""Neighbours in a thread, each as its offset (-1 is the previous record) and its weight."""
PriorWeights = tuple[tuple[str, float], ...]
"""Priors, each as its name in `PRIORS` and its weight."""


class CorpusStatistics(NamedTuple):
    """What BM25 needs to know of one scope, or of several that are ranked as one."""

    size: int
    mean_length: float
    frequencies: tuple[tuple[str, int], ...]
    """How many heads hold each of the query's tokens."""


OWN_CANDIDATES: tuple[str, ...] = ()


class Pool(NamedTuple):
    """Candidates for the lexical channel to score as if they were the whole scope."""

    artifact_ids: tuple[str, ...]
    k1: float
    b: float


class ChannelQuery(NamedTuple):
    text: str
    where: Condition | None = None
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
    wants_signals: bool = False
    """For the second stage. Only with the distribution."""
    folds_repeats: bool = False
    fills: bool = False
    """Whether the channel makes up its depth with what it has not admitted."""
    wants_report: bool = False
    why: str | None = None
    pool: Pool | None = None
    distribution_ids: tuple[str, ...] | None = None
    """The artifacts that the distribution lists. None is all, and `OWN_CANDIDATES` the channel's own."""
    clock: int = 0
    """What has expired by then is not searched. In microseconds since 1970."""
    statistics: CorpusStatistics | None = None
    """To use in place of the scope's own."""
    unrelated_cosine: float = 0
    """What the model gives texts that have nothing in common. The vector channel fills it in."""
