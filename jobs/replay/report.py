"""`report.html`: one file with no script and no outside resource."""

from collections import defaultdict
from typing import Any, NamedTuple

import jinja2
import numpy as np

from cluster.catalog.history import history
from cluster.store import Store
from jobs.replay.cases import Ranked
from jobs.replay.comparison import METRICS, Comparison, Example
from retrieval.passages.projection import passages_of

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
    kinds = ("gained", "lost") if comparison.labelled else ("moved",)
    rivals = dict(zip(comparison.names[1:], comparison.runs[1:], strict=True))
    examples = {
        name: {kind: sorted(run.examples[kind], reverse=True) for kind in kinds}
        for name, run in rivals.items()
    }
    texts = _texts(store, [each for run in examples.values() for some in run.values() for each in some])
    base = comparison.runs[0].scores["ndcg"]

    def side(example: Example, ranked: Ranked, other: Ranked) -> list[_Result]:
        case, others = example.case, {found[0] for found in other[:SHOWN_RESULTS]}
        return [
            _Result(
                id_,
                score,
                texts[case.scope_id, case.family].get((id_, revision), "(erased)"),
                (case.labels or {}).get(id_),
                id_ not in others,
            )
            for id_, revision, score in ranked[:SHOWN_RESULTS]
        ]

    return environment.get_template("report.html").render(
        figures,
        metrics={f"{metric}@{comparison.k}": f"{TITLES[metric]}@{comparison.k}" for metric in METRICS},
        shown_scopes=sorted(figures["scopes"].items(), key=lambda scope: -scope[1]["queries"])[:SHOWN_SCOPES],
        overlaps={name: run.overlaps for name, run in rivals.items()},
        changes={name: _changes(np.subtract(run.scores["ndcg"], base)) for name, run in rivals.items()},
        examples=examples,
        side=side,
    )


def _changes(gains: Any) -> dict[str, Any]:
    counts = {"better": gains > 0, "worse": gains < 0, "same": gains == 0}
    bars = np.histogram(gains[gains != 0], GAIN_EDGES)[0].tolist()
    return {name: int(which.sum()) for name, which in counts.items()} | {"bars": bars}


def _texts(store: Store, examples: list[Example]) -> dict[tuple[str, str], dict[tuple[str, int], str]]:
    """By scope and family, and then by id and revision."""
    wanted: defaultdict[tuple[str, str], list[tuple[str, int]]] = defaultdict(list)
    for example in examples:
        shown = example.before[:SHOWN_RESULTS] + example.after[:SHOWN_RESULTS]
        wanted[example.case.scope_id, example.case.family] += [(id_, revision) for id_, revision, _ in shown]
    return {
        location: {
            key: _shortened(passages_of(head.artifact())[0].to_embed)
            for key, head in history(store, *location, keys).items()
        }
        for location, keys in wanted.items()
    }


def _shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "…"
