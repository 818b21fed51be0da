"""From the channels' rankings to the results, stage by stage. Fetching and the reranker's call are the caller's."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from retrieval.fusion import POOL, Rankings, fuse
from retrieval.plan import Plan
from retrieval.ranking import Pool, Ranking
from schemas.api.explanations import StageName


class Candidate(NamedTuple):
    artifact_id: str
    score: float
    rerank_score: float | None = None

    @property
    def final_score(self) -> float:
        return self.score if self.rerank_score is None else self.rerank_score


class Step(NamedTuple):
    stage: StageName
    left: list[Candidate]
    seconds: float


def pool_of(plan: Plan, rankings: Rankings) -> Pool | None:
    """What the lexical channel must score in a second call, if the method needs one."""
    if not plan.weights.get(POOL):
        return None
    found = (ranking.artifact_ids for channel, ranking in rankings.items() if plan.weights[channel])
    return Pool(tuple(set[str]().union(*found)), plan.params.k1, plan.params.b)


def entrants_of(plan: Plan, rankings: Rankings) -> tuple[str, ...]:
    """What every channel must score in a second call, if the first ones left that out."""
    if plan.lookup.among is None or len(rankings) == 1:
        return ()
    return tuple(dict.fromkeys(id_ for ranking in rankings.values() for id_ in ranking.artifact_ids))


def with_spread_of(second: Ranking, first: Ranking, entrants: tuple[str, ...]) -> Ranking:
    assert second.spread is not None
    places = np.array(list(map(entrants.index, first.artifact_ids)), np.intp)
    return first._replace(spread=second.spread._replace(places=places))


class Selection:
    """One search's candidates, best first. It keeps what each stage left, for an explanation."""

    def __init__(self, plan: Plan, rankings: Rankings, will_rerank: bool = False) -> None:
        self._plan = plan
        self._clock = time.perf_counter()
        self.steps: list[Step] = []
        self.floor = 0.0
        """The lowest score that passes the thresholds: the reranker's if it ran, else the retrieval score."""
        self.fused = fuse(plan.method, plan.params, rankings, plan.weights)
        # Every later cut keeps the leaders, so only an explanation needs the rest.
        needed = plan.setting.profile.rerank_pool(plan.limit) if will_rerank else plan.limit
        leaders = self.fused.leaders(None if plan.lookup.wants_report else needed)
        self._leave("fuse", [Candidate(*leader) for leader in leaders])
        self._leave("min_score", [found for found in self.candidates if found.score >= plan.min_score])

    @property
    def candidates(self) -> list[Candidate]:
        return self.steps[-1].left

    def cut_to_rerank_budget(self) -> None:
        self._leave(
            "rerank_budget", self.candidates[: self._plan.setting.profile.rerank_pool(self._plan.limit)]
        )

    def keep_fetched(self, artifact_ids: Collection[str]) -> None:
        self._leave("fetch", [found for found in self.candidates if found.artifact_id in artifact_ids])

    def rerank(self, scores: Sequence[float | None]) -> None:
        """None is a candidate that the reranker left out. If it left out all, they stay as they were."""
        kept = sorted((-score, place) for place, score in enumerate(scores) if score is not None)
        reranked = [self.candidates[place]._replace(rerank_score=-negated) for negated, place in kept]
        self._leave("rerank", reranked or self.candidates)

    def finish(self) -> None:
        """The profile's thresholds, and the limit."""
        kept = self.candidates
        self.floor = floor = self._threshold(kept[0]) if kept else 0
        if floor > 0:
            scores = [found.final_score for found in kept]
            passing, positive = sum(score >= floor for score in scores), sum(score > 0 for score in scores)
            kept = kept[: max(passing, min(self._plan.setting.profile.min_results, positive))]
        self._leave("thresholds", kept)
        self._leave("limit", kept[: self._plan.limit])

    def _threshold(self, best: Candidate) -> float:
        profile = self._plan.setting.profile
        if best.rerank_score is None:
            return profile.min_score_ratio_uncalibrated * best.score
        return max(profile.min_rerank_score, profile.min_score_ratio * best.rerank_score)

    def _leave(self, stage: StageName, left: list[Candidate]) -> None:
        started, self._clock = self._clock, time.perf_counter()
        self.steps.append(Step(stage, left, self._clock - started))
