"""What the parts share: systems take turns, so that a change in the machine's speed reaches them all."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import click

from benchmarks.datasets import Query
from benchmarks.errors import BenchmarkError
from benchmarks.job_runs import memory_of_family
from benchmarks.search_api import Answer, Target, connect, search
from benchmarks.systems import System, loaded_store
from benchmarks.workload import Workload
from benchmarks.wrk import run_wrk, searches

MODES = ("text", "hybrid")
CONNECTIONS = 32
WARM_UP_SEARCHES = 100
WARM_UP_SECONDS = 2

Figures = dict[str, float]


class Reading(NamedTuple):
    system: str
    measure: str
    value: float


@dataclass
class Run:
    turns: list[dict[str, Any]]
    """LoCoMo's."""
    work: Path
    rounds: int
    seconds: int
    powercontext: Path | None
    s3: str | None

    def store(self, system: System, workload: Workload) -> Path:
        return loaded_store(system, workload, self.work)

    def in_turns(self, measures: dict[str, Callable[[], Figures]]) -> Iterator[Reading]:
        for number in range(1, self.rounds + 1):
            for system, measure in measures.items():
                figures = measure()
                shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
                click.echo(f"Round {number} of {self.rounds}, {system}: {shown}", err=True)
                yield from (Reading(system, name, value) for name, value in figures.items())


def one_by_one(
    target: Target, queries: Iterator[Query], mode: str, count: int, **fields: object
) -> list[Answer]:
    with connect(target.url) as client:
        client.headers.update(target.headers)
        answers = [
            search(client, target.named(query), mode, target.route, **fields)
            for query in islice(queries, count)
        ]
    for answer in answers:
        if answer.degraded:
            raise BenchmarkError(f"a {mode} search skipped part of its work: {answer.degraded}")
    return answers


def warm_up(target: Target, queries: Iterator[Query], mode: str) -> float:
    """Returns the mean number of results in an answer."""
    answers = one_by_one(target, queries, mode, WARM_UP_SEARCHES)
    run_wrk(
        target, searches(target, queries, mode), CONNECTIONS, WARM_UP_SECONDS
    )  # one connection warms one worker
    return fmean(len(answer.ranking) for answer in answers)


def rate(target: Target, queries: Iterator[Query], mode: str, seconds: int) -> float:
    return run_wrk(target, searches(target, queries, mode), CONNECTIONS, seconds).per_second


def p50(target: Target, queries: Iterator[Query], mode: str, seconds: int) -> float:
    return run_wrk(target, searches(target, queries, mode), 1, seconds).p50_milliseconds


def megabytes_of_servers() -> float:
    """The proportional set size of all that this process has started."""
    return sum(list(memory_of_family(os.getpid()))[1:]) / 1e6
