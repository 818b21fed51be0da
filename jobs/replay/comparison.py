"""Adding up a replay's outcomes. Memory grows by a few numbers for each labelled query, and a line for each loss."""

import heapq
from array import array
from collections import Counter, defaultdict
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from jobs.replay.cases import Case, Ranked
from jobs.replay.verdict import verdict_on
from retrieval.evaluation.metrics import ndcg_at, overlap, recall_at, reciprocal_rank_at
from retrieval.evaluation.significance import paired_gain

METRICS = {"recall": recall_at, "ndcg": ndcg_at, "mrr": reciprocal_rank_at}
EXAMPLES = {
    "gained": 10,
    "lost": 100,
    "moved": 10,
}  # the most that keep their results, to be shown side by side
SAME_SCORE = 1e-6  # a GPU's or an endpoint's vectors can differ in their last digits

Sums = defaultdict[str | tuple[int, str], float]
"""One scope's counts, and by run and measure the totals."""


class Example(NamedTuple):
    size: float  # of the gain, the loss or the move
    order: int
    case: Case
    before: Ranked
    after: Ranked


class Loss(NamedTuple):
    size: float  # in nDCG
    order: int
    scope_id: str
    query_id: str
    query: str


class RunTally:
    """One run, against the baseline."""

    def __init__(self) -> None:
        self.scores = {metric: array("d") for metric in METRICS}  # one for each labelled query
        self.movement: Counter[str] = Counter()
        self.overlaps = [0] * 11
        """How many queries kept each tenth of their results."""
        self.degraded: Counter[str] = Counter()
        self.examples: dict[str, list[Example]] = {kind: [] for kind in EXAMPLES}
        self.losses: list[Loss] = []

    def offer(self, kind: str, example: Example) -> None:
        if example.size > 0:
            heap = self.examples[kind]
            (heapq.heappush if len(heap) < EXAMPLES[kind] else heapq.heappushpop)(heap, example)


class Comparison:
    def __init__(self, names: list[str], k: int) -> None:
        """The first run is the baseline."""
        self.names, self.k = names, k
        self.runs = [RunTally() for _ in names]
        self.queries = self.labelled = 0
        self._scopes: defaultdict[str, Sums] = defaultdict(lambda: defaultdict(float))
        self._order = count(0, -1)

    def add(self, case: Case, rankings: list[Ranked], degraded: list[tuple[str, ...]]) -> None:
        scope, order = self._scopes[case.scope_id], next(self._order)
        self.queries += 1
        self.labelled += bool(case.labels)
        scope["queries"] += 1
        scope["labelled"] += bool(case.labels)
        base, base_ids = rankings[0], [found[0] for found in rankings[0]]
        for number, (run, ranked, missing) in enumerate(zip(self.runs, rankings, degraded, strict=True)):
            ids = [found[0] for found in ranked]
            shared = overlap(base_ids, ids)
            scope[number, "overlap"] += shared
            run.degraded.update(missing)
            run.overlaps[round(10 * shared)] += 1
            run.movement["same_first"] += ids[:1] == base_ids[:1]
            if ids == base_ids:
                run.movement["same_order"] += 1
                run.movement["same_scores"] += all(
                    abs(a[2] - b[2]) < SAME_SCORE for a, b in zip(base, ranked, strict=True)
                )
            else:
                run.offer("moved", Example(1 - shared + SAME_SCORE, order, case, base, ranked))
            if case.labels:
                for metric, measure in METRICS.items():
                    run.scores[metric].append(score := measure(self.k, ids, case.labels))
                    scope[number, metric] += score
                gain = run.scores["ndcg"][-1] - self.runs[0].scores["ndcg"][-1]
                run.offer("gained" if gain > 0 else "lost", Example(abs(gain), order, case, base, ranked))
                if gain < 0:
                    run.losses.append(Loss(-gain, order, case.scope_id, case.id, case.request.query))

    def figures(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        ndcgs = {name: run.scores["ndcg"] for name, run in zip(self.names, self.runs, strict=True)}
        return {
            "k": self.k,
            "queries": self.queries,
            "labelled_queries": self.labelled,
            "baseline": self.names[0],
            **verdict_on(ndcgs, f"nDCG@{self.k}")._asdict(),
            "runs": {name: self._of_run(number) for number, name in enumerate(self.names)},
            "scopes": {scope_id: self._of_scope(sums) for scope_id, sums in sorted(self._scopes.items())},
        }

    def _of_run(self, number: int) -> dict[str, Any]:
        run, base = self.runs[number], self.runs[0]
        figures: dict[str, Any] = {"went_without": dict(run.degraded)}
        if self.labelled:
            figures |= {f"{metric}@{self.k}": float(np.mean(values)) for metric, values in run.scores.items()}
        if self.labelled and number:
            gains = {
                metric: paired_gain(np.subtract(values, base.scores[metric]))
                for metric, values in run.scores.items()
            }
            figures["gain"] = {f"{metric}@{self.k}": gain._asdict() for metric, gain in gains.items()}
        if number:
            sums = {"overlap": sum(scope[number, "overlap"] for scope in self._scopes.values())}
            sums |= {name: run.movement[name] for name in ("same_first", "same_order", "same_scores")}
            figures["movement"] = {name: total / self.queries for name, total in sums.items()}
        return figures

    def _of_scope(self, sums: Sums) -> dict[str, Any]:
        def of_run(number: int) -> dict[str, float]:
            means = {
                f"{metric}@{self.k}": sums[number, metric] / sums["labelled"]
                for metric in METRICS
                if sums["labelled"]
            }
            return means | {"overlap": sums[number, "overlap"] / sums["queries"]}

        runs = {name: of_run(number) for number, name in enumerate(self.names)}
        return {"queries": int(sums["queries"]), "labelled_queries": int(sums["labelled"]), "runs": runs}
