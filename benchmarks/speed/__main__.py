"""Measures scopefuse, its peers and its floors on the same records and queries."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from rich.console import Console

from benchmarks.datasets import corpus_file, read_rows
from benchmarks.errors import BenchmarkError
from benchmarks.speed import huge, many, threshold, warm
from benchmarks.speed.plot import plot
from benchmarks.speed.report import as_table, summed_up
from benchmarks.speed.rounds import Run

PARTS = {
    "search": warm.searching,
    "write": warm.writing,
    "variants": warm.variants,
    "s3": warm.on_s3,
    "many": many.many_scopes,
    "huge": huge.huge_scope,
    "fresh": huge.write_then_search,
    "threshold": threshold.threshold,
}
A_PATH = click.Path(resolve_path=True, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("locomo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--part", "parts", type=click.Choice(list(PARTS)), multiple=True, help="Only these. Repeatable."
)
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns that each system takes.")
@click.option("--seconds", type=click.IntRange(min=1), default=5, help="Length of each timed run.")
@click.option("--powercontext", type=A_PATH, help="The `powercontext` program of an environment of its own.")
@click.option("--s3", metavar="URI", help="A place on S3 for a store, which is left there.")
@click.option("--work", type=A_PATH, help="Keep the loaded stores here and reuse them.")
@click.option("--plot", "picture", type=A_PATH, help="Also draw the figures, in this file.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def main(
    locomo: Path,
    parts: tuple[str, ...],
    rounds: int,
    seconds: int,
    powercontext: Path | None,
    s3: str | None,
    work: Path | None,
    picture: Path | None,
    as_json: bool,
) -> None:
    """Compare scopefuse's speed with its peers'. LOCOMO is a folder with LoCoMo's corpus.jsonl."""
    if not shutil.which("wrk"):
        raise BenchmarkError("wrk is not installed; Debian and Homebrew have a package of that name")
    with TemporaryDirectory() as scratch:
        run = Run(read_rows(corpus_file(locomo)), work or Path(scratch), rounds, seconds, powercontext, s3)
        run.work.mkdir(parents=True, exist_ok=True)
        report = summed_up(reading for part in parts or PARTS for reading in PARTS[part](run))
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        Console().print(as_table(report))
    if picture:
        plot(report, picture)


main()
