"""Measures ranking quality through HTTP on labelled sets."""

import random
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import click
import httpx
from rich.console import Console
from rich.table import Column, Table

from benchmarks.datasets import LabelledQuery, corpus_file, read_labelled_queries, write_without_context
from benchmarks.errors import BenchmarkError
from benchmarks.search_api import LIMIT, search
from benchmarks.systems import Scopefuse
from retrieval.evaluation.metrics import ndcg_at, recall_at, reciprocal_rank_at

MODES = ("text", "vector", "hybrid")
METRICS = {f"recall@{LIMIT}": recall_at, f"nDCG@{LIMIT}": ndcg_at, f"MRR@{LIMIT}": reciprocal_rank_at}


def chosen_queries(dataset: Path, scopes: Sequence[str], sample: int | None) -> list[LabelledQuery]:
    queries = read_labelled_queries(dataset)
    if unknown := set(scopes) - {query.scope for query, _ in queries}:
        raise BenchmarkError(f"{dataset} has no labelled query for the scope {min(unknown)!r}")
    queries = [labelled for labelled in queries if not scopes or labelled.query.scope in scopes]
    return random.Random(0).sample(queries, sample) if sample and sample < len(queries) else queries


def measure(client: httpx.Client, queries: Sequence[LabelledQuery], mode: str, profile: str) -> list[str]:
    """The cells of one row: each metric in percent, then mean milliseconds."""
    answers = [(search(client, query, mode, profile=profile), labels) for query, labels in queries]
    percentages = [
        100 * fmean(metric(LIMIT, answer.ranking, labels) for answer, labels in answers)
        for metric in METRICS.values()
    ]
    milliseconds = fmean(answer.milliseconds for answer, _ in answers)
    return [f"{figure:.1f}" for figure in (*percentages, milliseconds)]


@click.command(context_settings={"show_default": True})
@click.argument(
    "datasets", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Settings file.")
@click.option("--sample", type=click.IntRange(min=1), help="Ask this many queries of each set, not all.")
@click.option("--scope", "scopes", multiple=True, help="Ask only this scope's queries. Repeatable.")
@click.option("--mode", "modes", type=click.Choice(MODES), multiple=True, default=MODES, help="Repeatable.")
@click.option("--profile", "profiles", multiple=True, default=("classic", "contextual"), help="Repeatable.")
@click.option("--without-context", is_flag=True, help="Load no thread, position, time or author.")
def main(
    datasets: Sequence[Path],
    config: Path | None,
    sample: int | None,
    scopes: Sequence[str],
    modes: Sequence[str],
    profiles: Sequence[str],
    without_context: bool,
) -> None:
    """Measure ranking quality on DATASETS: folders with corpus.jsonl, queries.jsonl and qrels.tsv."""
    figures = [Column(title, justify="right") for title in ("queries", *METRICS, "ms")]
    table = Table(*(Column(title, overflow="fold") for title in ("set", "profile", "mode")), *figures)
    for dataset in datasets:
        queries, corpus = chosen_queries(dataset, scopes, sample), corpus_file(dataset)
        with TemporaryDirectory() as folder:
            if without_context:
                write_without_context(corpus, corpus := Path(folder, corpus.name))
            with Scopefuse(config).holding(corpus) as client:
                for profile, mode in product(profiles, modes):
                    click.echo(f"{dataset}: {len(queries)} {mode} searches by {profile}", err=True)
                    cells = measure(client, queries, mode, profile)
                    table.add_row(dataset.name, profile, mode, str(len(queries)), *cells)
    Console().print(table)


if __name__ == "__main__":
    main()
