"""From the channels' rankings to the results, stage by stage. The caller fetches, and calls the reranker."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from retrieval.fusion import Rankings, fuse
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
    """One search's candidates, best first. It keeps what each stage left, for an explanation."""

    def __init__(self, plan: Plan, rankings: Rankings, will_rerank: bool = False) -> None:
        self._plan, self._profile, self._limit = plan, plan.profile, plan.request.limit
        self._clock = time.perf_counter()
        self.stages: list[StageResult] = []
        self.candidates: list[Candidate] = []
        self.threshold = 0.0
        """The lowest score that passes the thresholds: the reranker's if it ran, else the retrieval score."""
        self.fused = fuse(plan.method, plan.params, rankings, plan.weights)
        self._needed = plan.profile.rerank_pool(self._limit) if will_rerank else self._limit
        self._start(rankings, will_rerank)

    def _start(self, rankings: Rankings, will_rerank: bool) -> None:
        # Every later cut keeps the best, so only an explanation needs the rest.
        top = self.fused.top(None if self._plan.query.wants_report else self._needed)
        self._end_stage("fuse", [Candidate(*scored) for scored in top])
        self._apply_min_score()
        if will_rerank:
            self._end_stage("rerank_budget", self.candidates[: self._needed])

    def keep_fetched(self, artifact_ids: Collection[str]) -> None:
        self._end_stage("fetch", [found for found in self.candidates if found.artifact_id in artifact_ids])

    def rerank(self, scores: Mapping[str, RerankerScores]) -> None:
        """Drops what it left out, unless that is all. A candidate that it was not asked about keeps its place."""
        best = {artifact_id: own.best for artifact_id, own in scores.items()}
        left = [found for found in self.candidates if best.get(found.artifact_id, 0) is not None]
        voted = [
            found._replace(rerank_score=best[found.artifact_id])
            for found in left
            if found.artifact_id in best
        ]
        best_first = iter(sorted(voted, key=self.score_for_thresholds, reverse=True))
        reranked = [next(best_first) if found.artifact_id in best else found for found in left]
        self._end_stage("rerank", reranked if voted else self.candidates)

    def placing_score(self, found: Candidate) -> float:
        return self.score_for_thresholds(found)

    @staticmethod
    def score_for_thresholds(found: Candidate) -> float:
        return found.score if found.rerank_score is None else found.rerank_score

    def finish(self) -> None:
        """Applies the profile's thresholds, and the limit."""
        left, profile = self.candidates, self._profile
        reranked = [found.rerank_score for found in left if found.rerank_score is not None]
        if reranked:
            self.threshold = max(profile.min_rerank_score, profile.min_score_ratio * max(reranked))
        elif left:
            self.threshold = profile.min_score_ratio_uncalibrated * left[0].score
        if self.threshold > 0:
            scores = list(map(self.score_for_thresholds, left))
            positive = sorted((score for score in scores if score > 0), reverse=True)
            room = max(
                sum(score >= self.threshold for score in scores), min(profile.min_results, len(positive))
            )
            kept = sorted(range(len(left)), key=scores.__getitem__, reverse=True)[:room]
            left = [left[at] for at in sorted(kept)]
        self._end_stage("thresholds", left)
        self._end_stage("limit", left[: self._limit])

    def _apply_min_score(self) -> None:
        least = self._plan.request.min_score
        self._end_stage("min_score", [found for found in self.candidates if found.score >= least])

    def _end_stage(self, stage: StageName, left: list[Candidate]) -> None:
        started, self._clock = self._clock, time.perf_counter()
        self.candidates = left
        self.stages.append(StageResult(stage, left, self._clock - started))
