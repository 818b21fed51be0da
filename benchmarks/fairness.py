"""Measures a quiet tenant's searches and writes while another tenant sends the heaviest requests it can."""

import itertools
import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory

import click
import httpx

from benchmarks.datasets import corpus_file, read_rows
from benchmarks.noise import Noise, noises, send
from benchmarks.search_api import connect
from benchmarks.systems import Scopefuse
from cluster.store import scope_hash
from schemas.settings.root import DEFAULT_SHARDS

QUIET_RECORDS = 1000
PAUSE_SECONDS = 0.015
RAMP_SECONDS = 1.5
KINDS = ("text", "hybrid", "write")


def _on_the_first_shard(prefix: str) -> str:
    """The worst case: all tenants share a table."""
    names = (f"{prefix}-{number}" for number in itertools.count())
    return next(name for name in names if scope_hash(name) % DEFAULT_SHARDS == 0)


SEARCHED, WRITTEN, NOISY = map(_on_the_first_shard, ("searched", "written", "noisy"))


def _write(client: httpx.Client, scope_id: str, texts: dict[str, str]) -> httpx.Response:
    artifacts = [
        {"family": "atomic-memory", "artifact_id": id_, "content": {"kind": "note", "text": text}}
        for id_, text in texts.items()
    ]
    return client.post(f"/v1/scopes/{scope_id}/batch", json={"artifacts": artifacts})


def _quiet_times(client: httpx.Client, texts: Iterator[str], seconds: float) -> dict[str, list[float]]:
    """In milliseconds. A refusal counts as never answered."""
    times: dict[str, list[float]] = {kind: [] for kind in KINDS}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(times["write"]) < 2:
        for kind, own in times.items():
            text, started = " ".join(next(texts).split()[:10]), time.perf_counter()
            if kind == "write":
                response = _write(client, WRITTEN, {str(started): text})
            else:
                path = f"/v1/scopes/{SEARCHED}/artifacts/atomic-memory/search"
                response = client.post(path, json={"query": text, "mode": kind})
            own.append(1000 * (time.perf_counter() - started) if response.is_success else float("inf"))
            time.sleep(PAUSE_SECONDS)
    return times


def _p95(times: list[float]) -> float:
    return quantiles(times, n=20, method="inclusive")[-1]


def _beside(
    url: str, client: httpx.Client, texts: Iterator[str], noise: Noise, seconds: float
) -> tuple[dict[str, list[float]], str]:
    for body in noise.holds or ():
        headers = {"Content-Type": "application/json"}
        client.post(f"/v1/scopes/{NOISY}/batch", content=body, headers=headers).raise_for_status()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(time.sleep, 0).result()
        _quiet_times(client, texts, 0)
        sending = process.submit(send, url, NOISY, noise._replace(holds=None), RAMP_SECONDS + seconds)
        time.sleep(RAMP_SECONDS)
        times = _quiet_times(client, texts, seconds)
        statuses = ", ".join(f"{count} x {status}" for status, count in sorted(sending.result().items()))
    client.delete(f"/v1/scopes/{NOISY}")
    return times, statuses or "none"


@click.command(context_settings={"show_default": True})
@click.argument("locomo", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seconds", type=click.IntRange(1), default=10, help="Of each measurement.")
@click.option("--only", multiple=True, help="Only the noises whose names hold this text.")
def main(locomo: Path, seconds: int, only: tuple[str, ...]) -> None:
    """Print the quiet tenant's p95 beside each noise, as a multiple of its p95 alone. The texts come from LOCOMO."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    corpus = [row["text"] for row in read_rows(corpus_file(locomo))]
    texts, words = itertools.cycle(corpus), " ".join(corpus).split()
    with (
        TemporaryDirectory() as folder,
        Scopefuse().serving(Path(folder, "store")) as target,
        connect(target.url) as client,
    ):
        client.timeout = httpx.Timeout(600)
        for scope_id in (SEARCHED, WRITTEN):
            _write(client, scope_id, {str(n): next(texts) for n in range(QUIET_RECORDS)}).raise_for_status()
        _quiet_times(client, texts, 2)
        alone = {kind: _p95(own) for kind, own in _quiet_times(client, texts, 2 * seconds).items()}
        click.echo("p95 alone: " + ", ".join(f"{kind} {ms:.1f} ms" for kind, ms in alone.items()))
        for noise in noises(words, NOISY):
            if only and not any(text in noise.name for text in only):
                continue
            times, statuses = _beside(target.url, client, texts, noise, seconds)
            ratios = ", ".join(f"{kind} {_p95(times[kind]) / alone[kind]:.1f}" for kind in KINDS)
            slowest = max(map(max, times.values()))
            click.echo(f"{noise.name}: {ratios}; slowest {slowest:.0f} ms; the noise got {statuses}")


if __name__ == "__main__":
    main()
