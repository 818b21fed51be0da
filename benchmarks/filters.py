"""Measures what filters, listing, `also` and steady deletion cost, through a real server."""

import json
import random
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from shutil import copytree
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import httpx
from rich.console import Console
from rich.table import Column, Table

from benchmarks.datasets import corpus_file, read_rows
from benchmarks.derived_vectors import DerivedVectors
from benchmarks.errors import BenchmarkError
from benchmarks.search_api import connect
from benchmarks.speed.rounds import megabytes_of_servers
from benchmarks.systems import Scopefuse
from benchmarks.workload import Workload
from cluster.maintenance.purge import pending_erasures, times_of
from cluster.store import Store
from schemas.fields import seconds_since

Body = dict[str, Any]

SCOPE, TWIN, USER = "scope-0", "scope-1", "user"
USER_MEMORIES = 100
WARM_UP = 20
REPORT_SECONDS = 12  # in which every replica reports its cache's size


def filters_for(size: int, dice: random.Random) -> dict[str, Body]:
    """With new values for each request, so that no cache can answer."""
    low = dice.random() / 2
    return {
        "50%": {"metadata.share": {"$gte": low, "$lt": low + 0.5}},
        "1%": {"metadata.project": f"project-{dice.randrange(100)}"},
        "one record": {"metadata.url": f"https://example.org/record-{dice.randrange(size)}"},
    }


@contextmanager
def served(workload: Workload, work: Path) -> Iterator[tuple[httpx.Client, Path]]:
    """On a copy of the store, which is kept in `work` for the next run."""
    system, kept = Scopefuse(), work / f"filters-{workload.fingerprint}"
    with TemporaryDirectory(dir=work) as folder:
        if not kept.exists():
            dice, corpus = random.Random(0), Path(folder, "corpus.jsonl")
            with corpus.open("w", encoding="utf-8") as lines:
                for row in map(json.loads, workload.corpus().splitlines()):
                    project, url = f"project-{dice.randrange(100)}", f"https://example.org/{row['_id']}"
                    row["metadata"] = {"share": dice.random(), "project": project, "url": url}
                    lines.write(json.dumps(row) + "\n")
            system.load(corpus, Path(folder, "new"), DerivedVectors(workload, work))
            Path(folder, "new").rename(kept)
        store = Path(copytree(kept, Path(folder, "store")))
        with system.serving(store) as target, connect(target.url) as client:
            yield client, store


def post(client: httpx.Client, scope: str, route: str, body: Body) -> float:
    """Returns the milliseconds."""
    response = client.post(f"/v1/scopes/{scope}/memories{route}", json=body)
    if not response.is_success or response.json().get("went_without"):
        raise BenchmarkError(f"{route} gave {response.status_code}: {response.text[:500]}")
    return response.elapsed.total_seconds() * 1000


def medians(count: int, variants: Callable[[], dict[str, Callable[[], float]]]) -> dict[str, float]:
    """The variants take turns in a random order, so that a change in the machine's speed reaches them all."""
    times, dice = defaultdict(list), random.Random(0)
    for _ in range(WARM_UP + count):
        requests = variants()
        for name in dice.sample(list(requests), len(requests)):
            times[name].append(requests[name]())
    return {name: median(times[name][WARM_UP:]) for name in requests}


def memory(client: httpx.Client) -> dict[str, float]:
    time.sleep(REPORT_SECONDS)
    cached = re.findall(r"^\w*cache_bytes\{.*\} (\S+)$", client.get("/metrics").text, re.MULTILINE)
    return {"cached MB": sum(map(float, cached)) / 1e6, "resident MB": megabytes_of_servers()}


def measure(client: httpx.Client, workload: Workload, count: int) -> Iterator[tuple[str, float, float]]:
    """Each figure's name, its value, and the value that it is compared with."""
    size, dice, queries, texts = (
        workload.size // 2,
        random.Random(1),
        workload.queries([SCOPE] * 10**6),
        workload.texts(),
    )

    def search(
        mode: str, after_a_write: bool = False, scope: str = SCOPE, **more: object
    ) -> Callable[[], float]:
        def run() -> float:
            if after_a_write:
                post(
                    client,
                    SCOPE,
                    "",
                    {"memories": [{"text": next(texts), "metadata": {"share": dice.random()}}]},
                )
            return post(client, scope, "/search", {"query": next(queries).text, "mode": mode, **more})

        return run

    def searches(mode: str, after_a_write: bool) -> dict[str, Callable[[], float]]:
        wheres = {"": None, **filters_for(size, dice)}
        return {name: search(mode, after_a_write, where=where) for name, where in wheres.items()}

    def pages() -> dict[str, Callable[[], float]]:
        def page(where: Body | None) -> Callable[[], float]:
            return lambda: post(client, SCOPE, "/list", {"where": where})

        return {
            "": search("auto"),
            "all": page(None),
            **{n: page(w) for n, w in filters_for(size, dice).items()},
        }

    def compared(title: str, times: dict[str, float]) -> Iterator[tuple[str, float, float]]:
        return ((f"{title}, {name}: ms", value, times[""]) for name, value in times.items() if name)

    post(client, USER, "", {"memories": [{"text": next(texts)} for _ in range(USER_MEMORIES)]})
    search("auto", scope=USER)()
    for where in [None, *filters_for(size, dice).values()]:  # what a process takes once is not the scope's
        search("auto", scope=TWIN, where=where)()
        post(client, TWIN, "/list", {"where": where})
    idle = memory(client)
    # Many, since caches fill and the heap settles.
    medians(3 * count, lambda: {"": search("auto")})
    unfiltered = memory(client)
    for mode in ("auto", "text"):
        yield from compared(f"{mode} search", medians(count, lambda: searches(mode, False)))  # noqa: B023
    yield from compared("a page against a search", medians(count, pages))
    for name, value in memory(client).items():
        yield f"the scope with filters and listing: {name}", value - idle[name], unfiltered[name] - idle[name]
    for mode in ("auto", "text"):
        also = {
            "": search(mode),
            "its equal": search(mode, also=[TWIN]),
            "a small one": search(mode, also=[USER]),
        }
        yield from compared(f"{mode} search with also", medians(count, also.copy))
    for mode in ("auto", "text"):
        yield from compared(f"{mode} search after a write", medians(count // 2, lambda: searches(mode, True)))  # noqa: B023


def delete_steadily(client: httpx.Client, folder: Path, workload: Workload, seconds: int) -> None:
    """One memory a second, with a search after each, and then waits until the last is purged."""
    store, queries, dice = Store(str(folder)), workload.queries([SCOPE] * 10**6), random.Random(2)
    doomed, tables, oldest, times = dice.sample(range(workload.size // 2), seconds), set[str](), 0.0, []
    while (
        ages := [seconds_since(at) for at in times_of(pending_erasures(store.log(SCOPE).table))]
    ) or doomed:
        started, oldest = time.monotonic(), max([oldest, *ages])
        tables.update(name for name in store.table_names() if name.startswith("vectors-"))
        if doomed:
            post(client, SCOPE, "/delete", {"ids": [f"record-{doomed.pop()}"]})
            times.append(post(client, SCOPE, "/search", {"query": next(queries).text}))
        store.shard_of(SCOPE).moved()
        time.sleep(max(0, started + 1 - time.monotonic()))
    times = sorted(times[1:])  # the first loads the scope
    click.echo(f"{seconds} deletions; the slowest left the disk after {oldest:.0f} s")
    click.echo(f"{len(tables) - len(workload.scopes)} rebuilds of the vector table")
    click.echo(f"searches meanwhile: median {median(times):.0f} ms, slowest {times[-1]:.0f} ms")


@click.command(context_settings={"show_default": True})
@click.argument("locomo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--work", type=click.Path(file_okay=False, path_type=Path), required=True, help="Keeps the stores."
)
@click.option("--records", "sizes", type=int, multiple=True, default=(10_000, 100_000), help="Repeatable.")
@click.option("--requests", type=click.IntRange(min=2), default=150, help="Of each kind.")
@click.option(
    "--delete-for", type=click.IntRange(min=2), help="Only delete a memory a second, for so many seconds."
)
def main(locomo: Path, work: Path, sizes: Sequence[int], requests: int, delete_for: int | None) -> None:
    """Measure scopes made from the sentences of LOCOMO, a folder with its corpus.jsonl."""
    table = Table(
        "records", "figure", *(Column(title, justify="right") for title in ("value", "without", "ratio"))
    )
    work.mkdir(parents=True, exist_ok=True)
    for size in sizes:
        workload = Workload(read_rows(corpus_file(locomo)), 2, size)
        with served(workload, work) as (client, store):
            if delete_for:
                delete_steadily(client, store, workload, delete_for)
                continue
            for name, value, base in measure(client, workload, requests):
                table.add_row(f"{size:,}", name, f"{value:.1f}", f"{base:.1f}", f"{value / base:.2f}")
    if table.rows:
        Console(width=120).print(table)


if __name__ == "__main__":
    main()
