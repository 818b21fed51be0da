"""Two nodes over S3."""

import itertools
import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import psutil
import pytest

from tests.faults.site import two_nodes, wait_until
from tests.jobs.support import notes

pytestmark = pytest.mark.slow

CLIENTS = 16


def replicas_of(site, deployment):
    return len(site.workers(f"ServeReplica:scopefuse:{deployment}"))


def metric(site, pattern):
    return sum(
        map(float, re.findall(rf"^scopefuse_{pattern} (\S+)$", site.http.get("/metrics").text, re.MULTILINE))
    )


def busy_nodes(site, job):
    """The nodes on which the job's workers used the processor once they had started."""
    seconds = {}
    while job.poll() is None:
        for node in ("head", "worker"):
            for worker in site.workers("Actor.run", [node]):
                with suppress(psutil.Error):
                    seconds.setdefault(node, []).append(worker.cpu_times().user)
        time.sleep(0.2)
    summary = json.loads(job.communicate()[0])
    assert job.returncode == 0
    after_start = int(len(seconds["head"]) * summary["startup_seconds"] / summary["seconds"])
    return {
        node for node, own in seconds.items() if own[-1] > own[min(after_start, len(own) - 1)] + 0.5
    }, summary


def test_replicas_follow_the_load_and_jobs_use_both_nodes(tmp_path, s3):
    scaling = {
        "fusion": {"max": 1},
        "lexical": {"max": 1},
        "vector": {"max": 2},
        "scale_up_after": 2,
        "scale_down_after": 10,
    }
    with two_nodes(tmp_path, data=s3, shards=2, replicas=scaling) as site:
        for scope in range(8):
            site.api.batch(f"s{scope}", *notes(30))
        calm, statuses = Event(), []

        def search(number):
            for count in itertools.count():
                if (calm if number else done).is_set():
                    return
                response = site.api.try_search(
                    f"s{count % 8}", f"apples {number} {count} " * 20, mode="hybrid"
                )
                statuses.append((response.status_code, len(response.json().get("results", ())) > 0))
                time.sleep(0 if number or not calm.is_set() else 0.5)

        done = Event()
        with ThreadPoolExecutor(CLIENTS) as threads:
            clients = [threads.submit(search, number) for number in range(CLIENTS)]
            try:
                wait_until(
                    lambda: metric(site, r'replicas{deployment="vector"}') == 2, "a second replica came"
                )
                time.sleep(5)
                calm.set()
                wait_until(lambda: replicas_of(site, "vector") == 1, "it went again")
                time.sleep(2)
            finally:
                calm.set()
                done.set()
            for client in clients:
                client.result()
        print(Counter(statuses))
        assert set(statuses) == {(200, True)}
        assert metric(site, r'requests_total{operation="search_artifacts",status="200"}') == len(statuses)

        site.api.batch("bulk", *notes(1000), embed=False)
        site.api.batch("bulk", *notes(1000, 1000), embed=False)
        rows = ({"_id": n, "scope": "bulk", "text": f"apples ledger {n}"} for n in range(2000))
        (tmp_path / "queries.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        for command in (["backfill"], ["replay", "--queries", "queries.jsonl", "--out", "out"]):
            nodes, summary = busy_nodes(site, site.command(*command, "--address", site.address, "--cpus", 2))
            assert (nodes, summary["workers"]) == ({"head", "worker"}, 2)


def test_fusion_and_lexical_scale_too_and_a_new_deployment_drops_nothing(tmp_path):
    scaling = {"fusion": {"max": 2}, "lexical": {"max": 2}, "vector": {"max": 1}, "scale_up_after": 2}
    # On a crowded machine, these searches queue for longer than the usual limit.
    settings = {"embedding": "none", "replicas": scaling, "limits": {"read_timeout": 300}}
    with two_nodes(tmp_path, data=str(tmp_path / "store"), **settings) as site:
        site.http.timeout = 300
        for scope in range(8):
            site.api.batch(f"s{scope}", *notes(1000))
        done, statuses = Event(), Counter()

        def search(number):
            while not done.is_set():
                query = "apples pears ledger garden puppy"
                response = site.api.try_search(f"s{number % 8}", query, limit=100, explain=True)
                statuses[200 if response.is_success else response.text] += 1

        def processes():
            return {
                worker.pid for name in ("fusion", "lexical") for worker in site.workers(f"scopefuse:{name}")
            }

        with ThreadPoolExecutor(5 * CLIENTS) as threads:
            clients = [threads.submit(search, number) for number in range(5 * CLIENTS)]
            try:
                wait_until(lambda: len(processes()) == 4, "both had a second replica")
                before = processes()
                site.serve("again")
                wait_until(
                    lambda: before.isdisjoint(processes()) and site.is_ready(), "every replica was new"
                )
            finally:
                done.set()
            for client in clients:
                client.result()
        print(statuses)
        assert statuses.keys() == {200}
