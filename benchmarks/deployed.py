"""The shipped manifests against `scopefuse serve`: is the deployed path as fast, and do its caches add up?"""

import functools
import json
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from benchmarks.datasets import Query, corpus_file, read_rows
from benchmarks.errors import BenchmarkError
from benchmarks.manifests import Manifests
from benchmarks.search_api import Target, connect
from benchmarks.speed.rounds import Figures, Reading, Run, rate, warm_up
from benchmarks.speed.warm import workload_of
from benchmarks.systems import Scopefuse
from serve_app.telemetry.metrics import REPORT_SECONDS

CACHING = ("fusion", "lexical", "vector")
RATE, MEGABYTES = "text a second", "cached MB"


def rates(run: Run, store: Path) -> Iterator[Reading]:
    """Both ask for keys, as the manifests do."""
    systems = [
        Scopefuse(name="serve", auth=True),
        Manifests("manifests", {"fusion": 2, "lexical": 1, "vector": 1}),
    ]

    def measure(target: Target, queries: Iterator[Query]) -> Figures:
        return {RATE: rate(target, queries, "text", run.seconds)}

    with ExitStack() as stack:
        measures: dict[str, Callable[[], Figures]] = {}
        for system in systems:
            target, queries = stack.enter_context(system.serving(store)), workload_of(run).queries()
            warm_up(target, queries, "text")
            measures[system.name] = functools.partial(measure, target, queries)
        yield from run.in_turns(measures)


def caches(run: Run, store: Path) -> Iterator[Reading]:
    """Under load, so that what spills over counts. Nothing is evicted, so each round includes the earlier ones."""

    def measure(target: Target, queries: Iterator[Query], replicas: int) -> Figures:
        rate(target, queries, "hybrid", max(1, run.seconds // 2))
        time.sleep(REPORT_SECONDS + 0.5)
        return _cached_megabytes(target, replicas)

    with ExitStack() as stack:
        measures: dict[str, Callable[[], Figures]] = {}
        for name, count in {"one of each": 1, "three of each": 3}.items():
            target = stack.enter_context(Manifests(name, dict.fromkeys(CACHING, count)).serving(store))
            warm_up(target, queries := workload_of(run).queries(), "hybrid")
            measures[name] = functools.partial(measure, target, queries, count)
        yield from run.in_turns(measures)


def _cached_megabytes(target: Target, replicas: int) -> Figures:
    with connect(target.url) as client:
        metrics = client.get("/metrics", headers=target.headers).raise_for_status().text

    def gauge(name: str) -> dict[str, float]:
        found = dict(re.findall(rf'^scopefuse_{name}{{deployment="(\w+)"}} (\S+)', metrics, re.MULTILINE))
        return {deployment: float(found.get(deployment, 0)) for deployment in CACHING}

    if set(gauge("replicas").values()) != {replicas}:
        raise BenchmarkError(
            f"expected {replicas} replicas of each deployment to report, not {gauge('replicas')}"
        )
    each = {f"{deployment} MB": size / 1e6 for deployment, size in gauge("cache_bytes").items()}
    return {MEGABYTES: sum(each.values()), **each}


def compared(readings: list[Reading]) -> dict[str, dict[str, float]]:
    """For each measure, both systems' medians, and the median of the rounds' ratios: the second's to the first's."""
    values: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for reading in readings:
        values[reading.measure][reading.system].append(reading.value)
    return {
        measure: {system: median(own) for system, own in by_system.items()}
        | {"ratio": median(second / first for first, second in zip(*by_system.values(), strict=True))}
        for measure, by_system in values.items()
    }


PARTS = {"rate": rates, "cache": caches}


@click.command(context_settings={"show_default": True})
@click.argument("locomo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--part", "parts", type=click.Choice(list(PARTS)), multiple=True, help="Only these. Repeatable."
)
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns that each system takes.")
@click.option("--seconds", type=click.IntRange(min=1), default=5, help="Length of each timed run.")
@click.option(
    "--work",
    type=click.Path(resolve_path=True, path_type=Path),
    help="Keep the loaded store here and reuse it.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def main(
    locomo: Path, parts: tuple[str, ...], rounds: int, seconds: int, work: Path | None, as_json: bool
) -> None:
    """Measure the default search under the manifests. LOCOMO is a folder with LoCoMo's corpus.jsonl."""
    if not shutil.which("wrk"):
        raise BenchmarkError("wrk is not installed; Debian and Homebrew have a package of that name")
    with TemporaryDirectory() as scratch:
        run = Run(read_rows(corpus_file(locomo)), work or Path(scratch), rounds, seconds, None, None)
        store = run.store(Scopefuse(), workload_of(run))
        report = compared([reading for part in parts or PARTS for reading in PARTS[part](run, store)])
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    for measure, figures in report.items():
        click.echo(f"{measure}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
