"""Measures a server that has more to do than it can, and a quiet scope beside a flooding one."""

import itertools
import os
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles
from tempfile import gettempdir

import click

from benchmarks.datasets import Query, corpus_file, read_rows
from benchmarks.job_runs import memory_of_family
from benchmarks.search_api import Target, connect, search
from benchmarks.speed.rounds import CONNECTIONS, MODES, warm_up
from benchmarks.systems import Scopefuse, loaded_store
from benchmarks.workload import Workload
from benchmarks.wrk import run_wrk, searches
from schemas.settings.operations import Limits

SCOPES, RECORDS_PER_SCOPE = 20, 1000
OVERLOAD = 5 * Limits().requests
FLOOD = 2 * Limits().scope_requests
QUIET_PAUSE_SECONDS = 0.05
SUPPLY = 50_000  # queries, asked in a circle; nothing caches a result


def _quiet_p95(url: str, queries: Iterator[Query], mode: str, seconds: float) -> float:
    deadline, times = time.monotonic() + seconds, []
    with connect(url) as client:
        while time.monotonic() < deadline:
            times.append(search(client, next(queries)._replace(scope="scope-1"), mode).milliseconds)
            time.sleep(QUIET_PAUSE_SECONDS)
    return quantiles(times, n=20)[-1]


def _measure(url: str, queries: Iterator[Query], mode: str, seconds: int) -> Iterator[str]:
    target = Target(url)
    warm_up(target, queries, mode)
    peak = max(
        run_wrk(target, searches(target, queries, mode), count, seconds).per_second
        for count in (CONNECTIONS, 4 * CONNECTIONS)
    )
    for _ in range(2):
        timing = run_wrk(target, searches(target, queries, mode), OVERLOAD, 3 * seconds, tolerates="refusals")
        rates = f"{timing.per_second:.0f}/s done, {timing.refusals_per_second:.0f}/s refused"
        megabytes = sum(memory_of_family(os.getpid())) / 1e6
        share = f"{timing.per_second / peak:.2f} of the peak of {peak:.0f}/s"
        yield f"{OVERLOAD} connections: {rates}; {share}; {megabytes:.0f} MB"
        time.sleep(seconds)  # for the searches that wrk left behind

    own = itertools.cycle(list(itertools.islice(queries, 2000)))
    alone = _quiet_p95(url, own, mode, seconds)
    with ThreadPoolExecutor(1) as thread:
        flooding = (query._replace(scope="scope-0") for query in queries)
        flood = thread.submit(
            run_wrk, target, searches(target, flooding, mode), FLOOD, seconds + 6, tolerates="refusals"
        )
        time.sleep(4)
        beside = _quiet_p95(url, own, mode, seconds)
        rate = flood.result().per_second
    times = f"{alone:.1f} ms alone, {beside:.1f} beside a flood of {rate:.0f}/s"
    yield f"a quiet scope's p95: {times}; {beside / alone:.2f} times"
    time.sleep(seconds)


@click.command(context_settings={"show_default": True})
@click.argument("locomo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--seconds",
    type=click.IntRange(1),
    default=6,
    help="Of each measurement; three times that under overload.",
)
@click.option(
    "--work",
    type=click.Path(path_type=Path),
    default=Path(gettempdir(), "scopefuse-speed"),
    help="Keeps the store.",
)
def main(locomo: Path, seconds: int, work: Path) -> None:
    """Overload a server with the speed benchmark's workload, made from LOCOMO. Any answer but 200, 429 or 503 fails."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    workload = Workload(read_rows(corpus_file(locomo)), SCOPES, RECORDS_PER_SCOPE)
    queries = itertools.cycle(list(itertools.islice(workload.queries(), SUPPLY)))
    with Scopefuse().serving(loaded_store(Scopefuse(), workload, work)) as target:
        for mode in MODES:
            for line in _measure(target.url, queries, mode, seconds):
                click.echo(f"{mode}: {line}")


if __name__ == "__main__":
    main()
