"""Jobs on a cluster that grows, loses workers, and outlasts them."""

import json
import sys
import time
from contextlib import closing

import psutil
import pytest
import yaml

from tests.jobs.runtime.shared_cluster import PATIENCE, SharedCluster, busy_workers, finished, wait_until
from tests.jobs.support import notes

pytestmark = pytest.mark.slow

ROWS = 3000


@pytest.fixture
def flags(bench):
    """With the models' answers held until `mock.recover`, a task stays where it is for as long as a test needs."""
    models = {name: model | {"timeout": 300} for name, model in bench.settings["embeddings"].items()}
    (config := bench.folder / "patient.yaml").write_text(
        yaml.safe_dump(bench.settings | {"embeddings": models, "huge_scope_rows": ROWS})
    )
    return "--config", config


@pytest.fixture
def rows(bench):
    lines = (
        json.dumps({"id": f"m{n}", "scope": "s", "text": f"apples number{n}"}) + "\n" for n in range(ROWS)
    )
    (file := bench.folder / "rows.jsonl").write_text("".join(lines))
    return file


def tasks_held(mock):
    return sum("number" in request.body["input"][0] for request in mock.requests)


def test_waiting_tasks_ask_for_a_node_which_then_shares_one_scope_and_a_lost_worker_changes_no_order(
    bench, mock, flags, rows
):
    mock.faults.slow = True
    with closing(SharedCluster(cpus=1)) as cluster:
        job = cluster.job("ingest", rows, *flags)
        wait_until(lambda: tasks_held(mock) == 1 and cluster.demand()[1] > 1, "it asked for more")
        (first,) = busy_workers(cluster.head)
        node = cluster.add_node(cpus=3)
        wait_until(lambda: tasks_held(mock) == 3, "the new node had work")
        assert len(busy_workers(node)) == 2  # three quarters of four
        wait_until(
            lambda: cluster.demand() == (14, 4), "the rest of 17 tasks asked for nodes, not the free CPU"
        )
        first.kill()  # the others wait for its commit
        mock.recover()
        summary, remarks = finished(job)
        wait_until(lambda: cluster.demand() == (0, 0), "it asked for nothing")
    assert (summary["rows"], summary["workers"], "a worker was lost" in remarks) == (ROWS, 3, True)
    written = [row for row in bench.rows() if row["entry"] == "artifact"]
    assert [row["artifact_id"] for row in written] == [f"m{n}" for n in range(ROWS)]
    times = [json.loads(row["body"])["created_at"].rstrip("Z") for row in written]
    assert times == sorted(set(times))
    assert (len(bench.tables("scope-")), bench.record("s").table["rows"]) == (1, ROWS)


def test_the_workers_of_a_killed_job_write_nothing_more(bench, mock, flags):
    bench.api.batch("s", *notes(1000), embed=False)
    before, mock.faults.slow = bench.rows(), True
    with closing(SharedCluster(cpus=2)) as cluster:
        job = cluster.job("backfill", "--cpus", 5, *flags)
        wait_until(lambda: len(mock.requests) >= 2 and cluster.demand() == (3, 1), "it asked for five")
        assert len(workers := busy_workers(cluster.head)) == 2
        job.kill()
        assert psutil.wait_procs(workers, timeout=30)[1] == []
        mock.recover()
        wait_until(lambda: cluster.demand() == (0, 0), "it asked for nothing")
        time.sleep(2)  # in which a task that Ray ran again would commit
        assert (bench.rows(), busy_workers(cluster.head)) == (before, [])
        assert finished(cluster.job("backfill", *flags))[0]["records"] == 1000


def test_without_a_free_cpu_it_works_in_its_own_process_until_a_node_comes(bench, mock, flags, rows):
    mock.faults.slow = True
    with closing(SharedCluster(cpus=0)) as cluster:
        job = cluster.job("ingest", rows, *flags)
        wait_until(lambda: tasks_held(mock) and cluster.demand()[1], "it began by itself")
        node = cluster.add_node(cpus=1)
        wait_until(lambda: busy_workers(node), "a worker was preparing")
        wait_until(lambda: not busy_workers(node), "it was ready")
        mock.recover()
        summary, remarks = finished(job)
    assert (summary["workers"], summary["worker_cpu_seconds"] > 0, "no free CPU" in remarks) == (
        1,
        True,
        True,
    )
    assert [row["artifact_id"] for row in bench.rows() if row["artifact_id"]] == [
        f"m{n}" for n in range(ROWS)
    ]


def test_a_killed_replay_goes_on(bench, mock, flags):
    bench.api.batch("s", *notes(50))
    lines = (json.dumps({"_id": n, "scope": "s", "text": f"apples number{n}"}) + "\n" for n in range(640))
    (queries := bench.folder / "queries.jsonl").write_text("".join(lines))
    command = "replay", "--queries", queries, "--out", (out := bench.folder / "out"), *flags
    mock.faults.service = lambda *_: time.sleep(0.3)
    with closing(SharedCluster(cpus=1)) as cluster:
        job = cluster.job(*command)
        wait_until(lambda: any(file.stat().st_size for file in out.glob(".checkpoint")), "it had saved some")
        job.kill()
        mock.recover()
        summary, _ = finished(cluster.job(*command))
    assert (summary["queries"], 0 < summary["resumed"] < 640) == (640, True)
    assert sorted(file.name for file in out.iterdir()) == ["@default.trec", "metrics.json", "report.html"]


ON_A_GPU = """
import os, sys
from jobs.runtime.job import Job
from schemas.settings.root import Settings
from tests.jobs.support import Watcher

with Job("test", Settings(address=sys.argv[1], data=sys.argv[2]), Watcher()) as job:
    job.scale_out(True, lambda _: None, wants_gpus=True)
    tasks = [(None, lambda _: os.environ["CUDA_VISIBLE_DEVICES"])] * 8
    print({devices for _, devices in job.map(tasks, lambda: 8)}, flush=True)
    sys.modules["jobs.runtime.pool"].RETRIES = 1
    list(job.map([(None, lambda _: os._exit(1))]))
"""


def test_only_workers_with_a_gpu_take_its_tasks_and_a_task_that_kills_them_stops_the_job(tmp_path):
    """The GPU is only a resource of Ray's."""
    with closing(SharedCluster(cpus=4, gpus=1)) as cluster:
        job = cluster.start(sys.executable, "-c", ON_A_GPU, cluster.address, tmp_path)
        devices, complaint = job.communicate(timeout=PATIENCE)
    assert (devices, "workers keep being lost" in complaint.splitlines()[-1]) == ("{'0'}\n", True), complaint
