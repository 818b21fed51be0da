"""Measures scopefuse's speed against the baseline's, on the same records and queries."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice, product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import click
from rich.console import Console

from benchmarks.datasets import Query, corpus_file, read_rows
from benchmarks.errors import BenchmarkError
from benchmarks.search_api import connect, search
from benchmarks.speed_report import Reading, as_table, compare
from benchmarks.systems import Baseline, Scopefuse, ScopefuseContextual, ScopefuseWithKeys, System
from benchmarks.workload import Workload
from benchmarks.wrk import Target, run_wrk

MODES = ("text", "hybrid")
CONNECTIONS = 32
WARM_UP_SEARCHES_PER_SCOPE = 10
WARM_UP_SECONDS = 2
TURN_SECONDS = 1


def loaded_store(system: System, corpus: str, work: Path) -> Path:
    """Reuses a store only if it was loaded to the end from these very records."""
    folder = work / hashlib.sha256(corpus.encode()).hexdigest()[:12]
    store, finished = folder / system.store_name, folder / f"{system.store_name}.loaded"
    if not (finished.exists() and store.exists()):
        click.echo(f"Loading {system.name}", err=True)
        finished.unlink(missing_ok=True)
        shutil.rmtree(store, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        records = folder / "corpus.jsonl"
        records.write_text(corpus, encoding="utf-8")
        system.load(records, store)
        finished.touch()
    return store


def warm_scopes(target: Target, queries: Iterator[Query], mode: str, scopes: int) -> float:
    """Searches every scope, and returns the mean number of results in an answer."""
    with connect(target.url) as client:
        client.headers.update(target.headers)
        answers = [
            search(client, query, mode) for query in islice(queries, scopes * WARM_UP_SEARCHES_PER_SCOPE)
        ]
    for answer in answers:
        if answer.degraded:
            raise BenchmarkError(f"a {mode} search skipped part of its work: {answer.degraded}")
    return fmean(len(answer.ranking) for answer in answers)


def measure(
    target: Target, queries: Iterator[Query], mode: str, scopes: int, seconds: int
) -> dict[str, float]:
    results_per_answer = warm_scopes(target, queries, mode, scopes)
    run_wrk(target, queries, mode, CONNECTIONS, WARM_UP_SECONDS)  # one connection warms only one worker
    loaded = run_wrk(target, queries, mode, CONNECTIONS, seconds)
    alone = run_wrk(target, queries, mode, 1, seconds)
    return {
        "searches_per_second": loaded.searches_per_second,
        "p50_ms": alone.p50_milliseconds,
        "results_per_answer": results_per_answer,
    }


def run_rounds(
    systems: Sequence[System], workload: Workload, work: Path, rounds: int, seconds: int
) -> Iterator[Reading]:
    """Systems take turns, so that a change in the machine's speed reaches them all."""
    corpus = workload.corpus()
    stores = {system.name: loaded_store(system, corpus, work) for system in systems}
    streams = {system.name: workload.queries() for system in systems}
    for number in range(1, rounds + 1):
        for system in systems:
            click.echo(f"Round {number} of {rounds}: {system.name}", err=True)
            with system.serving(stores[system.name]) as url:
                target = Target(url, system.headers(stores[system.name]))
                for mode in MODES:
                    figures = measure(target, streams[system.name], mode, len(workload.scopes), seconds)
                    yield from (Reading(system.name, mode, name, value) for name, value in figures.items())


def run_side_by_side(
    systems: Sequence[System], workload: Workload, work: Path, seconds: int
) -> Iterator[Reading]:
    """For differences smaller than the machine's drift: all run at once, and get the load in short turns."""
    click.echo(f"Side by side: {', '.join(system.name for system in systems)}", err=True)
    corpus = workload.corpus()
    streams = {system.name: workload.queries() for system in systems}
    with ExitStack() as servers:
        targets = {}
        for system in systems:
            store = loaded_store(system, corpus, work)
            targets[system.name] = Target(servers.enter_context(system.serving(store)), system.headers(store))
        for mode in MODES:
            for name, target in targets.items():
                fullness = warm_scopes(target, streams[name], mode, len(workload.scopes))
                yield Reading(name, mode, "results_per_answer", fullness)
                run_wrk(target, streams[name], mode, CONNECTIONS, WARM_UP_SECONDS)
            for _, name in product(range(seconds // TURN_SECONDS), targets):
                timing = run_wrk(targets[name], streams[name], mode, CONNECTIONS, TURN_SECONDS)
                yield Reading(name, mode, "searches_per_second", timing.searches_per_second)


@click.command(context_settings={"show_default": True})
@click.argument("locomo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Turns that each system takes.")
@click.option("--seconds", type=click.IntRange(min=1), default=8, help="Length of each timed run.")
@click.option("--scopes", type=click.IntRange(min=1), default=20, help="Number of scopes.")
@click.option("--records", type=click.IntRange(min=1), default=1000, help="Records in each scope.")
@click.option(
    "--work",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Keep the loaded stores here and reuse them. Empty it when the way they are loaded changes.",
)
@click.option("--keys", is_flag=True, help="Also measure scopefuse with --auth, against scopefuse without.")
@click.option("--contextual", is_flag=True, help="Also measure the profile contextual, against classic.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def main(
    locomo: Path,
    rounds: int,
    seconds: int,
    scopes: int,
    records: int,
    work: Path | None,
    keys: bool,
    contextual: bool,
    as_json: bool,
) -> None:
    """Compare scopefuse's speed with the baseline's. LOCOMO is a folder with LoCoMo's corpus.jsonl."""
    if not shutil.which("wrk"):
        raise BenchmarkError("wrk is not installed; Debian and Homebrew have a package of that name")
    workload = Workload(read_rows(corpus_file(locomo)), scopes, records)
    variants: dict[str, System] = {"keys": ScopefuseWithKeys()} if keys else {}
    if contextual:
        variants["contextual"] = ScopefuseContextual()
    with TemporaryDirectory() as scratch:
        work = work or Path(scratch)
        readings = run_rounds([Scopefuse(), Baseline()], workload, work, rounds, seconds)
        report = {"comparisons": compare(readings, Scopefuse.name, Baseline.name)}
        for title, variant in variants.items():
            readings = run_side_by_side([Scopefuse(), variant], workload, work, rounds * seconds)
            report[title] = compare(readings, variant.name, Scopefuse.name)
    if as_json:
        setup = {
            "cores": os.cpu_count(),
            "scopes": scopes,
            "records_per_scope": records,
            "connections": CONNECTIONS,
            "rounds": rounds,
            "seconds": seconds,
        }
        click.echo(json.dumps({"setup": setup, **report}, indent=2))
    else:
        Console().print(*map(as_table, report.values()))


if __name__ == "__main__":
    main()
