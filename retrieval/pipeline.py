"""From the channels' rankings to one ordered list of candidates."""

from collections.abc import Mapping
from typing import NamedTuple

from retrieval.fusion import rrf
from retrieval.plan import Plan
from retrieval.ranking import Ranking


class Candidate(NamedTuple):
    artifact_id: str
    revision: int
    score: float
    places: dict[str, int]
    """Its position in the ranking of each channel that admitted it."""


def best_candidates(plan: Plan, rankings: Mapping[str, Ranking], count: int) -> list[Candidate]:
    scores = rrf(rankings, plan.weights, plan.rank_constant)
    # Ids are ASCII, so their order as strings is their order as bytes.
    order = sorted((-score, artifact_id) for artifact_id, score in scores.items() if score >= plan.min_score)
    candidates = []
    for negated_score, artifact_id in order[:count]:
        places = {
            channel: ranking.artifact_ids.index(artifact_id)
            for channel, ranking in rankings.items()
            if artifact_id in ranking.artifact_ids
        }
        channel, place = next(iter(places.items()))
        candidates.append(Candidate(artifact_id, rankings[channel].revisions[place], -negated_score, places))
    return candidates
