"""From the channels' rankings to one ordered list of candidates."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from retrieval.fusion import rrf, saturated
from retrieval.plan import Plan
from retrieval.ranking import Ranking


class Candidate(NamedTuple):
    artifact_id: str
    revision: int
    score: float


def best_candidates(plan: Plan, rankings: Mapping[str, Ranking], count: int) -> list[Candidate]:
    if plan.rank_constant is None:
        scores = saturated(*rankings.values())
    else:
        scores = rrf(rankings, plan.weights, plan.rank_constant)
    revisions: dict[str, int] = {}
    for ranking in rankings.values():
        revisions.update(zip(ranking.artifact_ids, ranking.revisions, strict=True))
    # Ids are ASCII, so their order as strings is their order as bytes.
    order = sorted(
        [(-score, artifact_id) for artifact_id, score in scores.items() if score >= plan.min_score]
    )
    return [
        Candidate(artifact_id, revisions[artifact_id], -negated) for negated, artifact_id in order[:count]
    ]


def reranked_order(scores: Sequence[float | None]) -> list[int]:
    """The places of the candidates that a reranker kept, best first. If it kept none, all stay as they were."""
    kept = sorted((-score, place) for place, score in enumerate(scores) if score is not None)
    return [place for _, place in kept] or list(range(len(scores)))
