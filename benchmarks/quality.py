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

from benchmarks.datasets import (
    LabelledQuery,
    corpus_file,
    read_labelled_queries,
    read_rows,
    write_without_context,
)
from benchmarks.errors import BenchmarkError
from benchmarks.search_api import LIMIT, Answer, search_memories
from benchmarks.systems import Scopefuse
from retrieval.analysis.latin import is_mostly_latin
from retrieval.evaluation.metrics import ndcg_at, recall_at, reciprocal_rank_at

MODES = ("auto", "text", "vector", "hybrid")
DEFAULT, OF_THE_SCOPE = "@default", "@scope"
METRICS = {f"recall@{LIMIT}": recall_at, f"nDCG@{LIMIT}": ndcg_at, f"MRR@{LIMIT}": reciprocal_rank_at}


def chosen_queries(dataset: Path, scopes: Sequence[str], sample: int | None) -> list[LabelledQuery]:
    queries = read_labelled_queries(dataset)
    if unknown := set(scopes) - {query.scope for query, _ in queries}:
        raise BenchmarkError(f"{dataset} has no labelled query for the scope {min(unknown)!r}")
    queries = [labelled for labelled in queries if not scopes or labelled.query.scope in scopes]
    return random.Random(0).sample(queries, sample) if sample and sample < len(queries) else queries


def measure(
    client: httpx.Client,
    queries: Sequence[LabelledQuery],
    unrelated: Sequence[str],
    profile: str,
    **options: object,
) -> list[str]:
    """The cells of one row: each metric in percent, mean milliseconds, and the unrelated questions left unanswered."""

    def ask(scope: str, text: str) -> Answer:
        named = {DEFAULT: None, OF_THE_SCOPE: scope}.get(profile, profile)
        return search_memories(client, scope, text, profile=named, **options)

    answers = [(ask(*query), labels) for query, labels in queries]
    silent = [
        not ask(scope, text).ranking for scope in {query.scope for query, _ in queries} for text in unrelated
    ]
    percentages = [
        100 * fmean(metric(LIMIT, answer.ranking, labels) for answer, labels in answers)
        for metric in METRICS.values()
    ]
    milliseconds = fmean(answer.milliseconds for answer, _ in answers)
    figures = *percentages, milliseconds, *([100 * fmean(silent)] if silent else [])
    return [f"{figure:.1f}" for figure in figures]


def in_the_script_of(queries: Sequence[LabelledQuery], file: Path | None) -> list[str]:
    is_latin = is_mostly_latin(" ".join(query.text for query, _ in queries))
    return [
        row["text"] for row in (read_rows(file) if file else ()) if is_mostly_latin(row["text"]) == is_latin
    ]


@click.command(context_settings={"show_default": True})
@click.argument(
    "datasets", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Settings file.")
@click.option("--sample", type=click.IntRange(min=1), help="Ask this many queries of each set, not all.")
@click.option("--scope", "scopes", multiple=True, help="Ask only this scope's queries. Repeatable.")
@click.option(
    "--mode", "modes", type=click.Choice(MODES), multiple=True, default=MODES[:1], help="Repeatable."
)
@click.option(
    "--profile",
    "profiles",
    multiple=True,
    default=(DEFAULT,),
    help=f"Repeatable. {OF_THE_SCOPE} is the profile with each scope's name.",
)
@click.option("--fill", is_flag=True, default=None, help="Ask with `fill`.")
@click.option(
    "--unrelated",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="JSON Lines with the `text` of questions that no scope can answer.",
)
@click.option("--without-context", is_flag=True, help="Load no thread, position, time or author.")
def main(
    datasets: Sequence[Path],
    config: Path | None,
    sample: int | None,
    scopes: Sequence[str],
    modes: Sequence[str],
    profiles: Sequence[str],
    fill: bool | None,
    unrelated: Path | None,
    without_context: bool,
) -> None:
    """Measure ranking quality on DATASETS: folders with corpus.jsonl, queries.jsonl and qrels.tsv."""
    figures = [
        Column(title, justify="right") for title in ("queries", *METRICS, "ms", *["silent"] * bool(unrelated))
    ]
    table = Table(*(Column(title, overflow="fold") for title in ("set", "profile", "mode")), *figures)
    for dataset in datasets:
        queries, corpus = chosen_queries(dataset, scopes, sample), corpus_file(dataset)
        with TemporaryDirectory() as folder:
            if without_context:
                write_without_context(corpus, corpus := Path(folder, corpus.name))
            with Scopefuse(config).holding(corpus) as client:
                for profile, mode in product(profiles, modes):
                    click.echo(f"{dataset}: {len(queries)} {mode} searches by {profile}", err=True)
                    cells = measure(
                        client, queries, in_the_script_of(queries, unrelated), profile, mode=mode, fill=fill
                    )
                    table.add_row(dataset.name, profile, mode, str(len(queries)), *cells)
    Console().print(table)


if __name__ == "__main__":
    main()
