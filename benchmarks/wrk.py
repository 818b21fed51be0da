"""Puts a server under load with wrk, whose own CPU use is small enough to share the machine."""

import json
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal, NamedTuple

from benchmarks.datasets import Query
from benchmarks.errors import BenchmarkError
from benchmarks.search_api import TIMEOUT_SECONDS, Request, Target, search_body, search_path

# The supply. A server that outruns it fails the run.
REQUESTS_PER_SECOND, REQUESTS_PER_CONNECTION_SECOND = 12_000, 1000
SCRIPT = Path(__file__).with_suffix(".lua")


class Timing(NamedTuple):
    per_second: float
    p50_milliseconds: float
    refusals_per_second: float


def searches(target: Target, queries: Iterator[Query], mode: str) -> Iterator[Request]:
    return ((search_path(target.named(query), target.route), search_body(query, mode)) for query in queries)


def run_wrk(
    target: Target,
    requests: Iterator[Request],
    connections: int,
    seconds: int,
    tolerates: Literal["refusals", "errors"] | None = None,
) -> Timing:
    """Takes the whole supply from the stream, sent or not, so that every system starts each run alike.

    Any answer but 200 fails the run, unless it is tolerated. After a refusal, a client waits as it is told.
    """
    with NamedTemporaryFile("w", encoding="utf-8") as lines:
        supply = islice(
            requests, seconds * min(REQUESTS_PER_SECOND, connections * REQUESTS_PER_CONNECTION_SECOND)
        )
        lines.writelines(f"{path} {json.dumps(body)}\n" for path, body in supply)
        lines.flush()
        command = ["wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}s"]
        command += [f"--header={name}: {value}" for name, value in target.headers.items()]
        command += [f"--timeout={TIMEOUT_SECONDS}s", f"--script={SCRIPT}", target.url, "--", lines.name]
        command += [tolerates] if tolerates else []
        finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise BenchmarkError(f"wrk failed: {finished.stderr.strip()}")
    outcome = json.loads(finished.stdout.splitlines()[-1])
    answers, socket_errors = outcome["answers"], outcome["socket_errors"]
    # A server may hang up after an error.
    if (socket_errors and tolerates != "errors") or not answers:
        raise BenchmarkError(f"wrk got {answers} answers and {socket_errors} socket errors")
    refused, seconds_taken = outcome["refused"], outcome["microseconds"] / 1e6
    return Timing(
        (answers - refused) / seconds_taken, outcome["p50_microseconds"] / 1000, refused / seconds_taken
    )
