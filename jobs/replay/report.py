"""`report.html`: one file with no script and no outside resource."""

from collections import defaultdict
from typing import Any, NamedTuple

import jinja2
import numpy as np

from cluster.catalog.history import history
from cluster.store import Store
from cluster.store.expiry import expiring_heads
from jobs.replay.cases import Ranked
from jobs.replay.comparison import EXAMPLES, METRICS, Comparison, Example
from retrieval.passages.projection import passages_of
from schemas.fields import clock

SHOWN_SCOPES = 50
SHOWN_RESULTS = 10
SHOWN_CHARACTERS = 200
GAIN_EDGES = np.linspace(-1, 1, 21)
TITLES = {"recall": "Recall", "ndcg": "nDCG", "mrr": "MRR"}


class _Result(NamedTuple):
    id: str
    score: float
    text: str
    grade: int | None
    is_alone: bool
    """The other side lacks it."""


def report_html(store: Store, comparison: Comparison, figures: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    kinds = ("lost", "gained") if comparison.labelled else ("moved",)
    rivals = dict(zip(comparison.names[1:], comparison.runs[1:], strict=True))
    examples = {
        name: {kind: sorted(run.examples[kind], reverse=True) for kind in kinds}
        for name, run in rivals.items()
    }
    records = _records(store, [each for run in examples.values() for some in run.values() for each in some])
    base = comparison.runs[0].scores["ndcg"]

    def side(example: Example, ranked: Ranked, other: Ranked) -> list[_Result]:
        case, others = example.case, {found[0] for found in other[:SHOWN_RESULTS]}
        results = []
        for key, revision, score in ranked[:SHOWN_RESULTS]:
            scope_id, id_ = case.locate(key)
            name, text = records.get((scope_id, case.family, id_, revision), (id_, "(erased)"))
            name = name if scope_id == case.scope_id else f"{scope_id} · {name}"
            results.append(_Result(name, score, text, (case.labels or {}).get(key), key not in others))
        return results

    return environment.get_template("report.html").render(
        figures,
        metrics={f"{metric}@{comparison.k}": f"{TITLES[metric]}@{comparison.k}" for metric in METRICS},
        shown_scopes=sorted(figures["scopes"].items(), key=lambda scope: -scope[1]["queries"])[:SHOWN_SCOPES],
        overlaps={name: run.overlaps for name, run in rivals.items()},
        changes={name: _changes(np.subtract(run.scores["ndcg"], base)) for name, run in rivals.items()},
        examples=examples,
        further_losses={
            name: sorted(run.losses, reverse=True)[EXAMPLES["lost"] :] for name, run in rivals.items()
        },
        shortened=_shortened,
        side=side,
    )


def _changes(gains: Any) -> dict[str, Any]:
    counts = {"better": gains > 0, "worse": gains < 0, "same": gains == 0}
    bars = np.histogram(gains[gains != 0], GAIN_EDGES)[0].tolist()
    return {name: int(which.sum()) for name, which in counts.items()} | {"bars": bars}


def _records(store: Store, examples: list[Example]) -> dict[tuple[str, str, str, int], tuple[str, str]]:
    """The id that a caller knows each by, and its text: by scope, family, artifact's id and revision."""
    wanted: defaultdict[tuple[str, str], list[tuple[str, int]]] = defaultdict(list)
    for example in examples:
        for key, revision, _ in example.before[:SHOWN_RESULTS] + example.after[:SHOWN_RESULTS]:
            scope_id, id_ = example.case.locate(key)
            wanted[scope_id, example.case.family].append((id_, revision))
    records = {}
    for (scope_id, family), keys in wanted.items():
        log = store.log(scope_id)
        heads, expiries = expiring_heads(log, log.rows_of(family, {id_ for id_, _ in keys}))
        expired = set(heads["artifact_id"].filter(expiries <= clock()).to_pylist())
        for (id_, revision), head in history(store, scope_id, family, keys).items():
            if id_ not in expired:
                text = _shortened(passages_of(artifact := head.artifact())[0].to_embed)
                records[scope_id, family, id_, revision] = artifact.memory_id, text
    return records


def _shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "…"
