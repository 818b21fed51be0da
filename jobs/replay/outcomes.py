"""What came of a case, and when a run after a kill may take that over."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from cluster.search.retriever import TEXT_FALLBACK
from cluster.search.searcher import DAMAGED_SHARD
from cluster.store import Store
from cluster.store.erasures import erasures_among
from jobs.replay.cases import Case, Ranked
from jobs.runtime.checkpoint import checkpoint_key
from retrieval.evaluation.fitting import FEATURES, Example


class Outcome(NamedTuple):
    """A ranking for each run. None and no failure means that the search's tokens or vectors are gone."""

    rankings: list[Ranked]
    degraded: list[tuple[str, ...]]
    labels_without_record: int = 0
    failure: str | None = None
    labels: dict[str, int] | None = None
    """The case's, by `hit_key`."""
    names: Mapping[str, str] = {}
    """The keys of the results whose artifact's id is derived, each with the memory's own id in its place."""
    example: Example | None = None
    """Of the first run, if it has a second stage."""

    @property
    def may_be_kept(self) -> bool:
        """Not if an outage shaped it, which may be over by the next run."""
        return not self.failure and all(map({TEXT_FALLBACK, DAMAGED_SHARD}.isdisjoint, self.degraded))

    def as_json(self) -> list[Any]:
        example = self.example and (self.example.features.tolist(), self.example.grades.tolist())
        return [*self[:-1], example]

    @classmethod
    def from_json(cls, saved: list[Any]) -> "Outcome":
        rankings, degraded, unknown, failure, labels, names, example = saved
        if example:
            example = Example(np.reshape(example[0], (-1, len(FEATURES))), np.array(example[1]))
        rankings = [list(map(tuple, ranked)) for ranked in rankings]
        return cls(rankings, list(map(tuple, degraded)), unknown, failure, labels, names, example)


class ScopeVersions:
    """Names each scope's state, as far as an outcome depends on it. Read before the search, and only once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[tuple[str, bool], str] = {}

    def of(self, case: Case) -> list[str]:
        scope_ids = [pin[0] for pin in case.past.pins] if case.past else [case.scope_id]
        keys = [(scope_id, case.past is not None) for scope_id in scope_ids]
        self._known.update((key, self._read(*key)) for key in keys if key not in self._known)
        return [self._known[key] for key in keys]

    def _read(self, scope_id: str, is_logged: bool) -> str:
        """A logged search does not see later writes, but must not bring back what has been erased."""
        keys = (group := self._store.group_of(scope_id)).take_changes()
        seq = pc.max(erasures_among(keys)["seq"]).as_py() if is_logged else group.seqs[scope_id]
        record = group.records.get(scope_id)
        return checkpoint_key([seq, record and dataclasses.replace(record, table=None)]).decode()
