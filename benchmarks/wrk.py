"""Puts a server under load with wrk, whose own CPU use is small enough to share the machine."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from benchmarks.datasets import Query
from benchmarks.errors import BenchmarkError
from benchmarks.search_api import TIMEOUT_SECONDS, search_body, search_path

QUERIES_PER_SECOND = 5000  # the supply; a server that outruns it fails the run
SCRIPT = Path(__file__).with_suffix(".lua")


class Target(NamedTuple):
    url: str
    headers: Mapping[str, str]


class Timing(NamedTuple):
    searches_per_second: float
    p50_milliseconds: float
    refusals_per_second: float


def run_wrk(
    target: Target,
    queries: Iterator[Query],
    mode: str,
    connections: int,
    seconds: int,
    is_patient: bool = False,
) -> Timing:
    """Takes the whole supply from the stream, sent or not, so that every system starts each run alike.

    A patient client takes a refusal, and waits as it is told.
    """
    with NamedTemporaryFile("w", encoding="utf-8") as requests:
        for query in islice(queries, seconds * QUERIES_PER_SECOND):
            requests.write(f"{search_path(query)} {json.dumps(search_body(query, mode))}\n")
        requests.flush()
        command = ["wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}s"]
        command += [f"--header={name}: {value}" for name, value in target.headers.items()]
        command += [f"--timeout={TIMEOUT_SECONDS}s", f"--script={SCRIPT}", target.url, "--", requests.name]
        command += ["patient"] * is_patient
        finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise BenchmarkError(f"wrk failed in {mode} mode: {finished.stderr.strip()}")
    outcome = json.loads(finished.stdout.splitlines()[-1])
    answers, socket_errors = outcome["answers"], outcome["socket_errors"]
    if socket_errors or not answers:
        raise BenchmarkError(f"wrk got {answers} answers and {socket_errors} socket errors in {mode} mode")
    refused, seconds_taken = outcome["refused"], outcome["microseconds"] / 1e6
    return Timing(
        (answers - refused) / seconds_taken, outcome["p50_microseconds"] / 1000, refused / seconds_taken
    )
