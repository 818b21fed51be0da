"""From the channels' rankings to the results, stage by stage. The caller fetches, and calls the reranker."""

import functools
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from retrieval.fusion import Fused, Rankings, fuse
from retrieval.plan import Plan
from retrieval.ranking import ChannelResult, Ranking
from schemas.api.explanations import StageName


class Retrieval(NamedTuple):
    """What the channels were asked, and what they answered."""

    plan: Plan
    rankings: dict[str, Ranking]
    degraded: tuple[str, ...]
    seconds: float
    calls: list[ChannelResult]  # for each channel's time


class Candidate(NamedTuple):
    artifact_id: str
    score: float
    rerank_score: float | None = None
    repeats: Sequence[str] = ()


class RerankerScores(NamedTuple):
    """None where the reranker left the text out."""

    alone: float | None
    after_the_previous: float | None = None

    @property
    def best(self) -> float | None:
        return max((score for score in self if score is not None), default=None)


class StageResult(NamedTuple):
    stage: StageName
    left: list[Candidate]
    seconds: float


class Selection:
    """One search's candidates, best first, as their columns in `fused`. It keeps what each stage left."""

    def __init__(self, plan: Plan, rankings: Rankings, will_rerank: bool = False) -> None:
        self._plan, self._profile, self._limit = plan, plan.profile, plan.request.limit
        self._clock = time.perf_counter()
        self._left: list[int] = []
        self._ended: list[tuple[StageName, list[int], Fused, float]] = []
        self._rerank_scores: dict[int, float] = {}
        self._folded: dict[int, tuple[float, list[str]]] = {}
        """For a candidate that stands for others: the best score of them all, and the others' ids."""
        self.threshold = 0.0
        """The lowest score that passes the thresholds: the reranker's if it ran, else the retrieval score."""
        self.fused = fuse(plan.method, plan.params, rankings, plan.weights)
        self._ids = self.fused.candidates.ids
        self._needed = plan.profile.rerank_pool(self._limit) if will_rerank else self._limit
        self._start(rankings, will_rerank)

    @property
    def candidates(self) -> list[Candidate]:
        return self._as_candidates(self._left, self.fused)

    @property
    def ids(self) -> list[str]:
        return self._ids_of(self._left)

    @functools.cached_property
    def stages(self) -> list[StageResult]:
        """Once it has finished."""
        return [
            StageResult(stage, self._as_candidates(left, fused), seconds)
            for stage, left, fused, seconds in self._ended
        ]

    def _ids_of(self, columns: list[int]) -> list[str]:
        return list(map(self._ids.__getitem__, columns))

    def _as_candidates(self, columns: list[int], fused: Fused) -> list[Candidate]:
        candidates = []
        for column, own_score in zip(columns, fused.scores(columns), strict=True):
            score, repeats = self._folded.get(column) or (own_score, ())
            candidates.append(Candidate(self._ids[column], score, self._rerank_scores.get(column), repeats))
        return candidates

    def _start(self, rankings: Rankings, will_rerank: bool) -> None:
        # Every later cut keeps the best, so only an explanation needs the rest.
        self._end_stage(
            "fuse", self.fused.in_order()[: None if self._plan.query.wants_report else self._needed]
        )
        self._apply_min_score()
        if will_rerank:
            self._end_stage("rerank_budget", self._left[: self._needed])

    def keep_fetched(self, artifact_ids: Collection[str]) -> None:
        self._end_stage("fetch", [column for column in self._left if self._ids[column] in artifact_ids])

    def rerank(self, scores: Mapping[str, RerankerScores]) -> None:
        """Drops what it left out, unless that is all. A candidate that it was not asked about keeps its place."""
        best = {self.fused.candidates.columns[artifact_id]: own.best for artifact_id, own in scores.items()}
        voted = self._rerank_scores = {c: score for c in self._left if (score := best.get(c)) is not None}
        best_first = iter(sorted(voted, key=voted.__getitem__, reverse=True))
        left = [column for column in self._left if column in voted or column not in best]
        reranked = [next(best_first) if column in voted else column for column in left]
        self._end_stage("rerank", reranked if voted else self._left)

    def placing_score(self, found: Candidate) -> float:
        return self.score_for_thresholds(found)

    @staticmethod
    def score_for_thresholds(found: Candidate) -> float:
        return found.score if found.rerank_score is None else found.rerank_score

    def finish(self) -> None:
        """Applies the profile's thresholds, and the limit."""
        left, profile, voted = self._left, self._profile, self._rerank_scores
        if voted and (reranked := [voted[column] for column in left if column in voted]):
            self.threshold = max(profile.min_rerank_score, profile.min_score_ratio * max(reranked))
        elif left and profile.min_score_ratio_uncalibrated:
            self.threshold = profile.min_score_ratio_uncalibrated * self.candidates[0].score
        if self.threshold > 0:
            scores = list(map(self.score_for_thresholds, self.candidates))
            positive = sorted((score for score in scores if score > 0), reverse=True)
            room = max(
                sum(score >= self.threshold for score in scores), min(profile.min_results, len(positive))
            )
            kept = sorted(range(len(left)), key=scores.__getitem__, reverse=True)[:room]
            left = [left[at] for at in sorted(kept)]
        self._end_stage("thresholds", left)
        self._end_stage("limit", left[: self._limit])

    def _apply_min_score(self) -> None:
        left = self._left
        if least := self._plan.request.min_score:
            left = list(compress(left, [found.score >= least for found in self.candidates]))
        self._end_stage("min_score", left)

    def _end_stage(self, stage: StageName, left: list[int]) -> None:
        started, self._clock, self._left = self._clock, time.perf_counter(), left
        self._ended.append((stage, left, self.fused, self._clock - started))
