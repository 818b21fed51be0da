"""Ranking profiles: named values that say how deep the channels and the reranker look."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    over_fetch_factor: int
    over_fetch_floor: int
    recall_max: int
    rerank_max: int

    def depth(self, limit: int) -> int:
        """How many artifacts each channel returns."""
        return max(limit, min(max(limit * self.over_fetch_factor, self.over_fetch_floor), self.recall_max))

    def rerank_pool(self, limit: int) -> int:
        return max(limit, self.rerank_max)


CLASSIC = Profile(over_fetch_factor=2, over_fetch_floor=20, recall_max=100, rerank_max=60)
