"""One scope of a million records, and writes to one of a hundred thousand."""

import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from benchmarks.peers.baseline import Baseline
from benchmarks.search_api import LIMIT, UNIFIED_ROUTE, Target, connect, remember_request, search
from benchmarks.speed.rounds import Figures, Reading, Run, megabytes_of_servers, one_by_one, p50
from benchmarks.systems import Scopefuse
from benchmarks.workload import Workload

HUGE, LARGE = 1_000_000, 100_000
RECALL_QUERIES = 100
WARM_UP_SEARCHES = 150
WRITES = 40
LOAD_SECONDS = 600


def huge_scope(run: Run) -> Iterator[Reading]:
    workload, ours, baseline = Workload(run.turns, 1, HUGE), Scopefuse(), Baseline()
    own_store, their_store = run.store(ours, workload), run.store(baseline, workload)
    streams = {own_store: workload.queries(), their_store: workload.queries()}
    probes, _ = (list(islice(stream, RECALL_QUERIES)) for stream in streams.values())
    truths = baseline.tune(their_store, [query.text for query in probes])

    def searched(target: Target, store: Path) -> Figures:
        one_by_one(target, streams[store], "hybrid", WARM_UP_SEARCHES)
        answers = one_by_one(
            target._replace(route=UNIFIED_ROUTE),
            iter(probes),
            "vector",
            RECALL_QUERIES,
            admission={"min_semantic_similarity": -1},
        )
        recall = fmean(
            len(truth.intersection(own.ranking)) / LIMIT for truth, own in zip(truths, answers, strict=True)
        )
        times = {
            f"{mode} p50 ms": p50(target, streams[store], mode, run.seconds) for mode in ("hybrid", "text")
        }
        return times | {"recall": recall, "MB": megabytes_of_servers()}

    def measure_ours() -> Figures:
        with ours.serving(own_store) as target:
            return _warmed(target, workload.scopes[0]) | searched(target, own_store)

    def measure_theirs() -> Figures:
        with baseline.serving(their_store) as target:
            return searched(target, their_store)

    return run.in_turns({"a million": measure_ours, "baseline, a million": measure_theirs})


def _warmed(target: Target, scope: str) -> Figures:
    started, peak = time.monotonic(), 0.0
    with connect(target.url) as client, ThreadPoolExecutor(1) as thread:
        loading = thread.submit(client.post, f"/v1/scopes/{scope}/warm", timeout=LOAD_SECONDS)
        while wait([loading], 1).not_done:
            peak = max(peak, megabytes_of_servers())
        loading.result().raise_for_status()
    return {"load s": time.monotonic() - started, "MB while loading": peak}


def write_then_search(run: Run) -> Iterator[Reading]:
    workload, ours = Workload(run.turns, 1, LARGE), Scopefuse()
    queries = workload.queries()

    def measure() -> Figures:
        with (
            TemporaryDirectory(dir=run.work) as folder,
            ours.serving(shutil.copytree(run.store(ours, workload), Path(folder, "store"))) as target,
            connect(target.url) as client,
        ):
            _warmed(target, workload.scopes[0])
            one_by_one(target, queries, "hybrid", WARM_UP_SEARCHES)
            times = []
            for query in islice(queries, WRITES):
                path, body = remember_request(*query)
                write = client.post(path, json=body).raise_for_status().elapsed.total_seconds() * 1000
                times.append(
                    [
                        write,
                        *(
                            search(client, next(queries), "hybrid", target.route).milliseconds
                            for _ in range(2)
                        ),
                    ]
                )
        return dict(
            zip(
                ("write ms", "search after a write ms", "hybrid p50 ms"),
                map(median, zip(*times, strict=True)),
                strict=True,
            )
        )

    return run.in_turns({"a hundred thousand": measure})
