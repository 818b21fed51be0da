"""Measures ranking quality through HTTP on labelled sets."""

import random
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import click
import httpx
from rich.console import Console
from rich.table import Column, Table

from benchmarks.datasets import LabelledQuery, corpus_file, read_labelled_queries
from benchmarks.search_api import LIMIT, connect, search
from benchmarks.systems import Scopefuse
from retrieval.metrics import ndcg_at, recall_at, reciprocal_rank_at

MODES = ("text", "vector", "hybrid")
METRICS = {f"recall@{LIMIT}": recall_at, f"nDCG@{LIMIT}": ndcg_at, f"MRR@{LIMIT}": reciprocal_rank_at}


def measure(client: httpx.Client, queries: Sequence[LabelledQuery], mode: str) -> list[str]:
    """The cells of one row: each metric in percent, then mean milliseconds."""
    answers = [(search(client, query, mode), labels) for query, labels in queries]
    percentages = [
        100 * fmean(metric(LIMIT, answer.ranking, labels) for answer, labels in answers)
        for metric in METRICS.values()
    ]
    milliseconds = fmean(answer.milliseconds for answer, _ in answers)
    return [f"{figure:.1f}" for figure in (*percentages, milliseconds)]


@click.command()
@click.argument(
    "datasets", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Settings file.")
@click.option("--sample", type=click.IntRange(min=1), help="Ask this many queries of each set, not all.")
@click.option("--mode", "modes", type=click.Choice(MODES), multiple=True, default=MODES, help="Repeatable.")
def main(datasets: Sequence[Path], config: Path | None, sample: int | None, modes: Sequence[str]) -> None:
    """Measure ranking quality on DATASETS: folders with corpus.jsonl, queries.jsonl and qrels.tsv."""
    scopefuse = Scopefuse(config)
    figures = [Column(title, justify="right") for title in ("queries", *METRICS, "ms")]
    table = Table(Column("set", overflow="fold"), "mode", *figures)
    for dataset in datasets:
        queries = read_labelled_queries(dataset)
        if sample and sample < len(queries):
            queries = random.Random(0).sample(queries, sample)
        with TemporaryDirectory() as folder:
            store = Path(folder, "store")
            scopefuse.load(corpus_file(dataset), store)
            with scopefuse.serving(store) as url, connect(url) as client:
                for mode in modes:
                    click.echo(f"{dataset}: {len(queries)} {mode} searches", err=True)
                    table.add_row(dataset.name, mode, str(len(queries)), *measure(client, queries, mode))
    Console().print(table)


if __name__ == "__main__":
    main()
