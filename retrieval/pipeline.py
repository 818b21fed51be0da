"""From the channels' rankings to the results, stage by stage. The caller fetches, and calls the reranker."""

import time
from collections.abc import Collection, Sequence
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

    @property
    def final_score(self) -> float:
        return self.score if self.rerank_score is None else self.rerank_score


class StageResult(NamedTuple):
    stage: StageName
    left: list[Candidate]
    seconds: float


class Selection:
    """One search's candidates, best first. It keeps what each stage left, for an explanation."""

    def __init__(self, plan: Plan, rankings: Rankings, will_rerank: bool = False) -> None:
        self._profile, self._limit = plan.profile, plan.request.limit
        self._clock = time.perf_counter()
        self.stages: list[StageResult] = []
        self.candidates: list[Candidate] = []
        self.threshold = 0.0
        """The lowest score that passes the thresholds: the reranker's if it ran, else the retrieval score."""
        self.fused = fuse(plan.method, plan.params, rankings, plan.weights)
        # Every later cut keeps the best, so only an explanation needs the rest.
        needed = plan.profile.rerank_pool(self._limit) if will_rerank else self._limit
        top = self.fused.top(None if plan.query.wants_report else needed)
        self._end_stage("fuse", [Candidate(*scored) for scored in top])
        min_score = plan.request.min_score
        self._end_stage("min_score", [found for found in self.candidates if found.score >= min_score])
        if will_rerank:
            self._end_stage("rerank_budget", self.candidates[:needed])

    def keep_fetched(self, artifact_ids: Collection[str]) -> None:
        self._end_stage("fetch", [found for found in self.candidates if found.artifact_id in artifact_ids])

    def rerank(self, scores: Sequence[float | None]) -> None:
        """A score of None drops its candidate, unless the reranker left out all of them."""
        order = sorted((-score, position) for position, score in enumerate(scores) if score is not None)
        reranked = [self.candidates[position]._replace(rerank_score=-negated) for negated, position in order]
        self._end_stage("rerank", reranked or self.candidates)

    def finish(self) -> None:
        """Applies the profile's thresholds, and the limit."""
        left = self.candidates
        self.threshold = least = self._threshold_for(left[0]) if left else 0
        if least > 0:
            scores = [found.final_score for found in left]
            passing, positive = sum(score >= least for score in scores), sum(score > 0 for score in scores)
            left = left[: max(passing, min(self._profile.min_results, positive))]
        self._end_stage("thresholds", left)
        self._end_stage("limit", left[: self._limit])

    def _threshold_for(self, best: Candidate) -> float:
        profile = self._profile
        if best.rerank_score is None:
            return profile.min_score_ratio_uncalibrated * best.score
        return max(profile.min_rerank_score, profile.min_score_ratio * best.rerank_score)

    def _end_stage(self, stage: StageName, left: list[Candidate]) -> None:
        started, self._clock = self._clock, time.perf_counter()
        self.candidates = left
        self.stages.append(StageResult(stage, left, self._clock - started))
