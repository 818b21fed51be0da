"""The queries that a replay asks, and where they come from."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from retrieval.merging import split_hit_key
from schemas.api.search import SearchRequest

Ranked = list[tuple[str, int, float]]
"""Ids, revisions and scores, best first."""


class Past(NamedTuple):
    """The scopes' state when a logged search was served, and its results then."""

    pins: list[tuple[str, str, int]]
    """The id, incarnation and sequence number of each scope that was searched."""
    clock: int
    served: Ranked


class Case(NamedTuple):
    id: str
    scope_id: str
    family: str
    request: SearchRequest
    labels: dict[str, int] | None
    past: Past | None = None  # only for a logged search

    def locate(self, key: str) -> tuple[str, str]:
        """The scope and the artifact's id of a result."""
        number, artifact_id = split_hit_key(key)
        return self.past.pins[number][0] if self.past else self.scope_id, artifact_id


class Cases(NamedTuple):
    each: Iterable[Case]
    total: int
    labelled: int
    are_logged: bool
    labels_without_query: int
    served_profile: Callable[[], str | None] = lambda: None
    """The one that most of the labelled searches were served with."""
    default_now: str | None = None
    """Of the queries that name none. It differs from run to run."""
