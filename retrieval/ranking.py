"""The ranking that a channel answers with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.query import CorpusStatistics
from schemas.api.explanations import ChannelOutcome

Floats = NDArray[np.float64]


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

    def narrowed(self, positions: NDArray[np.intp]) -> "Distribution":
        priors = {name: values[positions] for name, values in self.priors.items()}
        raws = None if self.raws is None else self.raws[positions]
        listed = np.arange(len(positions))
        return self._replace(scores=self.scores[positions], positions=listed, priors=priors, raws=raws)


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
