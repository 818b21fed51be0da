"""Measures each job against the bare work that it cannot avoid, on one core and on two, and as the load grows."""

import asyncio
import functools
import itertools
import json
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click

from benchmarks.datasets import corpus_file, read_rows
from benchmarks.errors import BenchmarkError
from benchmarks.job_runs import JobRun, run_job, write_corpus
from benchmarks.search_api import connect, search
from benchmarks.systems import Scopefuse
from benchmarks.workload import Workload
from cluster.models.embedders import load_embedder
from retrieval.analysis import CURRENT_VERSIONS, load_analyzer

# Each is enough for Ray to be started.
ENGLISH_ROWS, CHINESE_ROWS, EMBEDDED_ROWS, QUERIES = 100_000, 40_000, 2_500, 21_000
ROWS_PER_SCOPE = 1000
BARE_SECONDS = 3
# The same tokens as `standard` gives, under another version, so that every record is made again.
SAME_AGAIN = "analyzers: {again: {stop_words: [zzz]}}"

Figures = Iterator[tuple[str, float]]


def _rate_of(work: Callable[[Any], object], items: Sequence[Any], step: int) -> float:
    started, done = time.perf_counter(), 0
    while time.perf_counter() < started + BARE_SECONDS and done < len(items):
        work(share := items[done : done + step])
        done += len(share)
    return done / (time.perf_counter() - started)


def _against(name: str, bare_rate: Callable[[], float], rate_on: Callable[[int], float]) -> Figures:
    """The bare rate is taken before and after, since the machine drifts."""
    before, one, after, two = bare_rate(), rate_on(1), bare_rate(), rate_on(2)
    yield f"{name}: a second, on one core", one
    yield f"{name}: to the reference", one / ((before + after) / 2)
    yield f"{name}: two cores to one", two / one


def _on_ray(cores: int, *arguments: object) -> JobRun:
    run = run_job(*arguments, cores=cores)
    if run.summary["workers"] != cores:
        raise BenchmarkError(f"{arguments[0]} had {run.summary['workers']} workers on {cores} cores")
    return run


def _rate_on_ray(count: int, cores: int, *arguments: object) -> float:
    return count / _on_ray(cores, *arguments).seconds


def _bare_analyzer(texts: list[str]) -> Callable[[], float]:
    tokens = load_analyzer(CURRENT_VERSIONS["standard"]).tokens
    tokens(texts[0])  # loads the dictionary, as a worker's start does
    return functools.partial(_rate_of, lambda share: [len(tokens(text)) for text in share], texts, 100)


def _shares(locomo: Path, work: Path) -> Figures:
    """Of English jobs. The driver's share is the part that no further worker makes quicker."""
    texts = write_corpus(
        locomo, ENGLISH_ROWS, ENGLISH_ROWS // ROWS_PER_SCOPE, corpus := work / "corpus.jsonl"
    )
    (config := work / "settings.yaml").write_text(SAME_AGAIN)
    bare, store = _bare_analyzer(texts), ("--data", work / "texts")
    before, ingest, after = bare(), _on_ray(1, "ingest", corpus, "--no-embed", *store), bare()
    yield "the bare analyzer: a second", (reference := (before + after) / 2)
    yield "ingest: a second, on one core", (rate := ENGLISH_ROWS / ingest.seconds)
    yield "ingest: to the bare analyzer", rate / reference
    yield "ingest: the driver's share", ingest.driver_share
    retokenize = _on_ray(2, "retokenize", "--analyzer", "again", "--config", config, *store)
    yield "retokenize: the driver's share", retokenize.driver_share
    write_corpus(locomo, EMBEDDED_ROWS, 5, corpus)
    run_job("ingest", corpus, "--no-embed", "--data", work / "vectors")
    yield "backfill: the driver's share", _on_ray(2, "backfill", "--data", work / "vectors").driver_share


def _text_jobs(language: str, dataset: Path, count: int, work: Path) -> Figures:
    texts = write_corpus(dataset, count, count // ROWS_PER_SCOPE, corpus := work / "corpus.jsonl")
    (config := work / "settings.yaml").write_text(SAME_AGAIN)
    bare = _bare_analyzer(texts)

    def ingest(cores: int) -> float:
        return _rate_on_ray(count, cores, "ingest", corpus, "--no-embed", "--data", work / str(cores))

    def retokenize(cores: int) -> float:
        flags = "--analyzer", "again", "--config", config, "--data", work / str(cores)
        return _rate_on_ray(count, cores, "retokenize", *flags)

    yield from _against(f"ingest, {language}", bare, ingest)
    yield from _against(f"retokenize, {language}", bare, retokenize)


def _backfill(locomo: Path, work: Path) -> Figures:
    texts = write_corpus(locomo, EMBEDDED_ROWS, 5, corpus := work / "corpus.jsonl")
    run_job("ingest", corpus, "--no-embed", "--data", work / "1")
    shutil.copytree(work / "1", work / "2")
    model = load_embedder("minilm", threads=1)
    bare = functools.partial(_rate_of, lambda share: asyncio.run(model.embed(share, "passage")), texts, 64)
    yield from _against(
        "backfill",
        bare,
        lambda cores: _rate_on_ray(EMBEDDED_ROWS, cores, "backfill", "--data", work / str(cores)),
    )


def _replay(locomo: Path, work: Path) -> Figures:
    workload = Workload(read_rows(corpus_file(locomo)), 20, ROWS_PER_SCOPE)
    (corpus := work / "corpus.jsonl").write_text(workload.corpus())
    queries = list(itertools.islice(workload.queries(), QUERIES))
    rows = ({"_id": number, **query._asdict()} for number, query in enumerate(queries))
    (file := work / "queries.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run_job("ingest", corpus, "--no-embed", "--data", store := work / "store")
    with Scopefuse().serving(store) as target, connect(target.url) as client:
        ask = functools.partial(_rate_of, lambda share: search(client, share[0], "text"), queries, 1)
        _, by_http = ask(), median(ask() for _ in range(3))
    flags = "--queries", file, "--mode", "text", "--out", work / "out", "--data", store
    yield from _against(
        "replay", lambda: by_http, lambda cores: _rate_on_ray(QUERIES, cores, "replay", *flags)
    )


def _growth(locomo: Path, scopes: Callable[[int], int], name: str, work: Path) -> Figures:
    runs = defaultdict(list)
    for count in (50_000, 500_000):
        write_corpus(locomo, count, scopes(count), corpus := work / "corpus.jsonl")
        for job in (("ingest", corpus, "--no-embed"), ("retokenize", "--analyzer", "plain")):
            runs[job[0]].append(run_job(*job, "--data", work / str(count), watches_memory=True))
    for job_name, (small, large) in runs.items():
        yield f"{job_name}, {name}: time at 500,000 rows to that at 50,000", large.seconds / small.seconds
        yield f"{job_name}, {name}: peak memory likewise", large.peak_bytes / small.peak_bytes
        yield f"{job_name}, {name}: peak MB at 500,000", large.peak_bytes / 1e6


PARTS = ("shares", "english", "chinese", "backfill", "replay", "growth", "growth-of-one-scope")


@click.command(context_settings={"show_default": True})
@click.argument("locomo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("cmrc", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS[:1], help="Repeatable."
)
@click.option("--rounds", type=click.IntRange(1), default=5)
def main(locomo: Path, cmrc: Path, parts: Sequence[str], rounds: int) -> None:
    """Measure the jobs on rows drawn from LOCOMO and CMRC. Prints each figure's median and range."""
    measures: dict[str, Callable[[Path], Figures]] = {
        "shares": functools.partial(_shares, locomo),
        "english": functools.partial(_text_jobs, "English", locomo, ENGLISH_ROWS),
        "chinese": functools.partial(_text_jobs, "Chinese", cmrc, CHINESE_ROWS),
        "backfill": functools.partial(_backfill, locomo),
        "replay": functools.partial(_replay, locomo),
        "growth": functools.partial(
            _growth, locomo, lambda count: count // ROWS_PER_SCOPE, "scopes of 1,000"
        ),
        "growth-of-one-scope": functools.partial(_growth, locomo, lambda _: 1, "one scope"),
    }
    figures = defaultdict(list)
    for _, part in itertools.product(range(rounds), parts):
        with TemporaryDirectory() as work:
            for name, value in measures[part](Path(work)):
                click.echo(f"{name}: {value:,.3f}", err=True)
                figures[name].append(value)
    for name, values in figures.items():
        click.echo(f"{name:75} {median(values):10,.3f} ({min(values):,.3f} to {max(values):,.3f})")


if __name__ == "__main__":
    main()
