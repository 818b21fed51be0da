"""Ten thousand scopes of a hundred records, of which the caches hold a tenth."""

import functools
import itertools
import random
from collections.abc import Iterator

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.datasets import Query
from benchmarks.peers.baseline import Baseline
from benchmarks.search_api import Target, connect
from benchmarks.speed.rounds import Figures, Reading, Run, megabytes_of_servers, p50, rate, warm_up
from benchmarks.systems import Scopefuse
from benchmarks.workload import Workload

MANY, FEWER, RECORDS = 10_000, 1_000, 100
CACHE_BYTES = MANY * RECORDS * 384 * 4 // 10  # a tenth of the vectors alone
WARM_SCOPES = 20
FILLING_SECONDS = 20


def many_scopes(run: Run) -> Iterator[Reading]:
    many, fewer, baseline = (
        Workload(run.turns, MANY, RECORDS),
        Workload(run.turns, FEWER, RECORDS),
        Baseline(),
    )
    ours = Scopefuse(cache_size=CACHE_BYTES)
    stores = {workload: run.store(ours, workload) for workload in (many, fewer)}
    theirs = run.store(baseline, many)
    own_queries, their_queries = _zipf(many), _zipf(many)
    of_a_few = many.queries(itertools.cycle(many.scopes[:WARM_SCOPES]))

    def measure_ours(workload: Workload) -> Figures:
        with ours.serving(stores[workload]) as target:
            warm_up(target, of_a_few, "hybrid")
            figures = {
                "start s": ours.start_seconds,
                "hybrid p50 ms": p50(target, of_a_few, "hybrid", run.seconds),
            }
            if workload is many:
                rate(target, own_queries, "hybrid", FILLING_SECONDS)
                figures["hybrid a second"] = rate(target, own_queries, "hybrid", run.seconds)
                # Even traffic, until every cache has begun to evict.
                even = many.queries()
                while min(caches := _cache_megabytes(target)[::2]) < 0.99 * CACHE_BYTES / 1e6:
                    rate(target, even, "hybrid", run.seconds)
                figures |= {
                    "MB": megabytes_of_servers(),
                    "largest cache MB": max(caches),
                    "all caches MB": sum(_cache_megabytes(target)),
                }
            return figures

    def measure_theirs() -> Figures:
        with baseline.serving(theirs) as target:
            warm_up(target, their_queries, "hybrid")
            return {
                "hybrid a second": rate(target, their_queries, "hybrid", run.seconds),
                "MB": megabytes_of_servers(),
            }

    return run.in_turns(
        {
            "10,000 scopes": functools.partial(measure_ours, many),
            "baseline, 10,000 scopes": measure_theirs,
            "1,000 scopes": functools.partial(measure_ours, fewer),
        }
    )


def _zipf(workload: Workload) -> Iterator[Query]:
    """The scope of rank r gets a share of 1 / r."""
    draw, scopes = random.Random(0), workload.scopes
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(scopes) + 1)))
    return workload.queries(draw.choices(scopes, cum_weights=weights)[0] for _ in itertools.count())


def _cache_megabytes(target: Target) -> list[float]:
    """Of fusion, lexical and vector."""
    with connect(target.url) as client:
        families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
        (caches,) = (family.samples for family in families if family.name == "scopefuse_cache_bytes")
    return [sample.value / 1e6 for sample in sorted(caches, key=lambda sample: sample.labels["deployment"])]
