"""Measures what each fusion method does with the evidence that only one channel finds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import httpx
from rich.console import Console
from rich.table import Column, Table

from benchmarks.datasets import LabelledQuery, Query, corpus_file, read_labelled_queries
from benchmarks.errors import BenchmarkError
from benchmarks.search_api import search
from benchmarks.systems import Scopefuse
from schemas.settings.profiles import Profile

Admissions = dict[str, dict[str, int]]
"""A request's `admission`, by mode."""

PROFILES = Path(__file__).with_name("profiles.yaml")
METHODS = ("rrf", "score_max", "score_sum", "bm25_scored", "z_sum")
TOP = 20
DEPTH = Profile().depth(TOP)
OPEN_TO_TEXT = {"lexical_coverage": 0, "lexical_min_matched_terms": 1}
OPEN_TO_VECTORS = {"min_semantic_similarity": 0}
ADMISSIONS: dict[str, Admissions] = {
    "default": {"text": {}, "vector": {}, "hybrid": {}},
    "open": {"text": OPEN_TO_TEXT, "vector": OPEN_TO_VECTORS, "hybrid": OPEN_TO_TEXT | OPEN_TO_VECTORS},
}


def shares_reaching_the_top(
    client: httpx.Client, queries: Sequence[LabelledQuery], admissions: Admissions
) -> list[str]:
    """The cells of one row: how much lone evidence there is, then each method's share of it in percent."""

    def found(query: Query, mode: str, **fields: Any) -> set[str]:
        return set(search(client, query, mode, admission=admissions[mode], **fields).ranking)

    total, reached = 0, dict.fromkeys(METHODS, 0)
    for query, labels in queries:
        in_one_channel = found(query, "text", limit=DEPTH) ^ found(query, "vector", limit=DEPTH)
        if lone := {record for record in in_one_channel if labels.get(record, 0) > 0}:
            total += len(lone)
            for method in METHODS:
                reached[method] += len(lone & found(query, "hybrid", limit=TOP, profile=method))
    if not total:
        raise BenchmarkError("the set has no evidence that only one channel finds")
    return [str(total), *(f"{100 * count / total:.1f}" for count in reached.values())]


@click.command()
@click.argument("dataset", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(dataset: Path) -> None:
    """Of DATASET's evidence that one channel alone returns, measure how much reaches the top 20."""
    queries = read_labelled_queries(dataset)
    table = Table("admission", *(Column(title, justify="right") for title in ("lone", *METHODS)))
    with Scopefuse(PROFILES).holding(corpus_file(dataset)) as client:
        for name, admissions in ADMISSIONS.items():
            table.add_row(name, *shares_reaching_the_top(client, queries, admissions))
    Console().print(table)


if __name__ == "__main__":
    main()
