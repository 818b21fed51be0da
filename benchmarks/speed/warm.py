"""Twenty scopes of a thousand records, warm but for their first search."""

import asyncio
import functools
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.datasets import Query
from benchmarks.job_runs import run_job
from benchmarks.peers.baseline import Baseline
from benchmarks.peers.empty import EmptyTopology
from benchmarks.peers.powercontext import PowerContext
from benchmarks.search_api import Target, connect, create_scopes, remember_request
from benchmarks.speed.rounds import CONNECTIONS, MODES, Figures, Reading, Run, one_by_one, p50, rate, warm_up
from benchmarks.systems import Scopefuse, System
from benchmarks.workload import Workload
from benchmarks.wrk import run_wrk, searches
from cluster.models.embedders import load_embedder

SCOPES, RECORDS = 20, 1000
REQUESTS_PER_WRITE = 20
ROUNDS_OF_UPKEEP = 2  # in a measurement with writes, at the default five seconds


def workload_of(run: Run) -> Workload:
    return Workload(run.turns, SCOPES, RECORDS)


def searching(run: Run) -> Iterator[Reading]:
    workload = workload_of(run)
    peers: list[System] = [
        Baseline(),
        *([PowerContext(run.powercontext)] if run.powercontext else []),
        EmptyTopology(),
    ]
    measures = {"scopefuse": functools.partial(_ours, run, workload, workload.queries())}
    measures |= {
        peer.name: functools.partial(_peer, run, peer, run.store(peer, workload), workload.queries())
        for peer in peers
    }
    return run.in_turns({**measures, "bare model": functools.partial(_bare_model, run, workload.queries())})


def _searched(run: Run, target: Target, queries: Iterator[Query]) -> Figures:
    figures = {}
    for mode in MODES:
        figures[f"{mode} results"] = warm_up(target, queries, mode)
        figures[f"{mode} a second"] = rate(target, queries, mode, run.seconds)
        figures[f"{mode} p50 ms"] = p50(target, queries, mode, run.seconds)
    return figures


def _peer(run: Run, peer: System, store: Path, queries: Iterator[Query]) -> Figures:
    with peer.serving(store) as target:
        return _searched(run, target, queries)


def _first_searches(target: Target, queries: Iterator[Query]) -> float:
    """The median over the scopes, once one of them has made the server load its code."""
    first = next(queries).scope
    one_by_one(target, (query._replace(scope=first) for query in queries), "hybrid", SCOPES)
    return median(answer.milliseconds for answer in one_by_one(target, queries, "hybrid", SCOPES - 1))


def _ours(run: Run, workload: Workload, queries: Iterator[Query]) -> Figures:
    with TemporaryDirectory(dir=run.work) as folder:
        store = shutil.copytree(run.store(system := Scopefuse(), workload), Path(folder, "store"))
        with system.serving(store) as target:
            figures = {"cold hybrid p50 ms": _first_searches(target, queries)} | _searched(
                run, target, queries
            )
            for mode in MODES:
                # One more than the scopes' share, or every write would go to the same scope.
                writes = (
                    remember_request(*query) for query in islice(workload.queries(), 0, None, SCOPES + 1)
                )
                reads = searches(target, queries, mode)
                mixed = map(next, cycle([reads] * (REQUESTS_PER_WRITE - 1) + [writes]))
                timing = run_wrk(target, mixed, CONNECTIONS, max(run.seconds, 5 * ROUNDS_OF_UPKEEP))
                figures[f"{mode} a second, 5% writes"] = timing.per_second * (1 - 1 / REQUESTS_PER_WRITE)
    return figures


def _bare_model(run: Run, queries: Iterator[Query]) -> Figures:
    model = load_embedder("minilm")

    async def seconds_for(count: int) -> list[float]:
        times, deadline = [], time.perf_counter() + run.seconds / 2
        while (started := time.perf_counter()) < deadline:
            await model.embed([query.text for query in islice(queries, count)], "query")
            times.append(time.perf_counter() - started)
        return times

    together, alone = (asyncio.run(seconds_for(count)) for count in (CONNECTIONS, 1))
    return {
        "hybrid a second": CONNECTIONS * len(together) / sum(together),
        "hybrid p50 ms": median(alone) * 1000,
    }


def writing(run: Run) -> Iterator[Reading]:
    """Into new stores, without a model."""
    workload = workload_of(run)

    def measure(system: System) -> Figures:
        with TemporaryDirectory(dir=run.work) as folder, system.serving(Path(folder, "store")) as target:
            with connect(target.url) as client:
                scope_ids = create_scopes(client, workload.scopes)
            writes = (remember_request(scope_ids[query.scope], query.text) for query in workload.queries())
            # PowerContext fails a few of so many concurrent writes.
            timing = run_wrk(target, writes, CONNECTIONS, 2 * run.seconds, tolerates="errors")
            return {
                "writes a second": timing.per_second,
                "failed writes a second": timing.refusals_per_second,
            }

    systems: list[System] = [Scopefuse(embedding="none")]
    systems += [PowerContext(run.powercontext, with_model=False)] if run.powercontext else []
    return run.in_turns({system.name: functools.partial(measure, system) for system in systems})


def on_s3(run: Run) -> Iterator[Reading]:
    if run.s3 is None:
        return iter(())
    workload = workload_of(run)
    store, queries = f"{run.s3.rstrip('/')}/{workload.fingerprint}-{time.time_ns()}", workload.queries()
    with TemporaryDirectory(dir=run.work) as folder:
        run_job(
            "export",
            "--all",
            "--out",
            file := Path(folder, "export"),
            "--data",
            run.store(Scopefuse(), workload),
        )
        run_job("restore", file, "--data", store)

    def measure(system: Scopefuse) -> Figures:
        with system.serving(store) as target:
            cold = _first_searches(target, queries)
            warm_up(target, queries, "hybrid")
            return {"cold hybrid p50 ms": cold, "hybrid p50 ms": p50(target, queries, "hybrid", run.seconds)}

    systems = Scopefuse(name="on S3"), Scopefuse(name="on S3, max_staleness 1", max_staleness=1)
    return run.in_turns({system.name: functools.partial(measure, system) for system in systems})


def variants(run: Run) -> Iterator[Reading]:
    """They differ by less than the machine drifts, so all run at once and get the load in turns of a second."""
    workload = workload_of(run)
    systems = (
        Scopefuse(name="plain"),
        Scopefuse(name="with keys", auth=True),
        Scopefuse(name="classic", profile="classic"),
    )
    queries = workload.queries()
    with ExitStack() as servers:
        targets = {own.name: servers.enter_context(own.serving(run.store(own, workload))) for own in systems}
        for mode in MODES:
            for target in targets.values():
                warm_up(target, queries, mode)
            for _, name in product(range(run.seconds + run.rounds), targets):
                yield Reading(name, f"{mode} a second", rate(targets[name], queries, mode, 1))
