"""The ranking that a channel answers with."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.query import CorpusStatistics
from schemas.api.explanations import ChannelOutcome

Floats = NDArray[np.float64]


class Measurements(NamedTuple):
    """What a channel has measured for the second stage. One matrix crosses between replicas fastest."""

    names: tuple[str, ...] = ()
    rows: NDArray[np.float32] = np.empty((0, 0), np.float32)

    @classmethod
    def of(cls, by_name: Mapping[str, NDArray[Any]]) -> "Measurements":
        return cls(tuple(by_name), np.array(list(by_name.values()), np.float32)) if by_name else cls()

    def at(self, positions: NDArray[np.intp]) -> "Measurements":
        return Measurements(self.names, self.rows.take(positions, axis=1)) if self.names else self

    def by_name(self) -> dict[str, Floats]:
        return dict(zip(self.names, self.rows.astype(np.float64), strict=True))


NO_MEASUREMENTS = Measurements()


class Distribution(NamedTuple):
    """A channel's scores of every eligible head, in log order, or of a query's `distribution_ids`."""

    scores: Floats  # NaN for a head that has no vector
    mean: float
    deviation: float  # 0 if all scores tie
    positions: NDArray[np.intp]
    """The position of each of the ranking's candidates in these arrays."""
    priors: dict[str, NDArray[np.float32]]
    raws: Floats | None = None  # only with a report
    size: int = 0
    """How many heads the mean and the deviation stand for."""
    measured: Measurements = NO_MEASUREMENTS
    best: float = 0
    """The highest score in the scope, whatever the filter, as a share of the full score."""


class Verdict(NamedTuple):
    outcome: ChannelOutcome
    reason: str


class ChannelReport(NamedTuple):
    """What a channel did, for an explanation."""

    searched: int
    admitted: int
    terms: Sequence[Sequence[str]]
    """For each candidate, the query's words that admitted it."""
    verdict: Verdict | None
    """What became of the artifact that `why` names, if it is eligible."""


class Ranking(NamedTuple):
    """A channel's candidates, best first. In columns, which cross between replicas faster than rows."""

    artifact_ids: Sequence[str] = ()
    revisions: Sequence[int] = ()
    scores: Sequence[float] = ()  # BM25 or cosine
    ranks: Sequence[int] = ()  # from 1, with gaps where a topic's further chunks stood
    parts: Sequence[int] = ()  # which of the artifact's passages matched best
    plain_cosines: Sequence[float] = ()  # only where the profile adjusts the cosines
    distribution: Distribution | None = None
    report: ChannelReport | None = None
    full_score: float = 1
    """What a perfect match would come near. For BM25 it depends on the query and the scope."""
    passage_counts: Sequence[int] = ()
    """Each candidate's. Empty where no head has more than one."""
    passage_matches: NDArray[np.float32] | None = None
    """How well each of those passages matched, up to 1, one candidate after another."""
    has_subject: bool = True
    """False if the query asks only by an author or a date."""

    def raw(self, position: int) -> float:
        return (self.plain_cosines or self.scores)[position]

    def matches_of(self, position: int) -> NDArray[np.float32]:
        if self.passage_matches is None:
            return np.empty(0, np.float32)
        start = sum(self.passage_counts[:position])
        return self.passage_matches[start : start + self.passage_counts[position]]


class ChannelResult(NamedTuple):
    """The rankings of all channels of one type, by channel name."""

    rankings: dict[str, Ranking]
    degraded: tuple[str, ...] = ()
    seconds: float = 0
    """The time in the channel's replica, with the loading and embedding that a batch shares."""
    query_vector: bytes | None = None  # for a second call
    statistics: CorpusStatistics | None = None
