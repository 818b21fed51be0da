"""Compares a store that took its records one by one, under upkeep, with one that took them in one load."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import httpx

from benchmarks.datasets import read_rows
from benchmarks.job_runs import run_job, write_corpus
from benchmarks.search_api import connect
from benchmarks.systems import Scopefuse
from cluster.engine import Engine
from cluster.store import Store
from jobs.ingest.rows import RowFormat, parse_row
from schemas.api.search import SearchRequest
from schemas.families import ATOMIC
from schemas.settings.root import Settings

RECORDS, SCOPES, WRITERS = 5000, 5, 4
SETTLING_SECONDS = 25
COLD_SEARCHES = 40


def _write(client: httpx.Client, value: object) -> None:
    if (row := parse_row(value, RowFormat())) is None:
        return
    client.post(
        f"/v1/scopes/{row.scope_id}/batch", json={"artifacts": [row.item], "embed": False}
    ).raise_for_status()


async def _cold_milliseconds(store: Path, number: int) -> float:
    engine = Engine.in_process(Settings(data=str(store)), Store(str(store)), with_models=False)
    started = time.perf_counter()
    await engine.searcher.search(f"scope-{number % SCOPES}", ATOMIC, SearchRequest(query="support group"))
    return 1000 * (time.perf_counter() - started)


@click.command()
@click.argument("locomo", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(locomo: Path) -> None:
    """Write rows drawn from LOCOMO, as text only."""
    with TemporaryDirectory() as folder:
        write_corpus(locomo, RECORDS, SCOPES, corpus := Path(folder, "corpus.jsonl"))
        stores = bulk, trickled = Path(folder, "bulk"), Path(folder, "trickled")
        run_job("ingest", corpus, "--no-embed", "--data", bulk)
        with (
            Scopefuse().serving(trickled) as target,
            connect(target.url) as client,
            ThreadPoolExecutor(WRITERS) as threads,
        ):
            list(threads.map(lambda row: _write(client, row), read_rows(corpus)))
            time.sleep(SETTLING_SECONDS)
        files = [[path for path in store.rglob("*") if path.is_file()] for store in stores]
        turns = [
            [asyncio.run(_cold_milliseconds(store, number)) for store in stores]
            for number in range(COLD_SEARCHES)
        ]
        figures: dict[str, list[float]] = {
            "files": list(map(len, files)),
            "megabytes": [sum(path.stat().st_size for path in own) / 1e6 for own in files],
            "milliseconds for a cold search": [median(own) for own in zip(*turns, strict=True)],
        }
    for name, (loaded, written) in figures.items():
        click.echo(
            f"{name}: {written:.1f} one by one, {loaded:.1f} in one load; {written / loaded:.2f} times"
        )


if __name__ == "__main__":
    main()
