"""Measures what each fusion method does with the evidence that only one channel finds."""

from pathlib import Path

import click
import httpx
from rich.console import Console
from rich.table import Column, Table

from benchmarks.datasets import LabelledQuery, Query, corpus_file, read_labelled_queries
from benchmarks.errors import BenchmarkError
from benchmarks.search_api import search
from benchmarks.systems import Scopefuse
from schemas.profiles import Profile

PROFILES = Path(__file__).with_name("profiles.yaml")
METHODS = ("rrf", "score_max", "score_sum", "bm25_scored", "z_sum")
TOP = 20
DEPTH = Profile().depth(TOP)


def lone_evidence(client: httpx.Client, labelled: LabelledQuery) -> set[str]:
    text, vector = (set(search(client, labelled.query, m, limit=DEPTH).ranking) for m in ("text", "vector"))
    return {record for record in text ^ vector if labelled.labels.get(record, 0) > 0}


def reaching_the_top(client: httpx.Client, query: Query, evidence: set[str], method: str) -> int:
    return len(evidence.intersection(search(client, query, "hybrid", limit=TOP, profile=method).ranking))


@click.command()
@click.argument("dataset", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(dataset: Path) -> None:
    """Of DATASET's evidence that one channel alone returns, measure how much reaches the top 20."""
    queries = read_labelled_queries(dataset)
    table = Table("method", *(Column(title, justify="right") for title in ("lone", f"in top {TOP}", "%")))
    with Scopefuse(PROFILES).holding(corpus_file(dataset)) as client:
        cases = [(each.query, lone) for each in queries if (lone := lone_evidence(client, each))]
        if not (total := sum(len(lone) for _, lone in cases)):
            raise BenchmarkError(f"{dataset} has no evidence that only one channel finds")
        for method in METHODS:
            reached = sum(reaching_the_top(client, query, lone, method) for query, lone in cases)
            table.add_row(method, str(total), str(reached), f"{100 * reached / total:.1f}")
    Console().print(table)


if __name__ == "__main__":
    main()
