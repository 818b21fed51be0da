"""Writers and readers against a cluster whose parts are killed, in a seeded order.

FAULTS and FAULT_SEED set the length and the order. By default each kind of fault happens once.
"""

import itertools
import os
import random
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from cluster.store import Store, table
from tests.faults.model import Model
from tests.faults.site import two_nodes, wait_until
from tests.mock_models import mock_models

FAULTS = int(os.environ.get("FAULTS", 0))
SEED = os.environ.get("FAULT_SEED", "0")
WRITES_AFTER_A_FAULT = 200 if FAULTS else 40
# In a longer run the quick faults come more often than those that take a minute to heal.
WEIGHTS = {
    "fusion": 5,
    "lexical": 2,
    "vector": 2,
    "keeper": 3,
    "job": 6,
    "s3": 2,
    "worker node": 1,
    "cluster": 0.5,
}


def killed_a_job(site, choices):
    """False if it finished first."""
    jobs = Store(site.data).jobs
    started = jobs.latest().version
    command = choices.choice([("compact",), ("retokenize", "--analyzer", "plain"), ("retokenize",)])
    with site.command(*command) as job:
        wait_until(
            lambda: job.poll() is not None or jobs.latest().version > started, "the job began", pause=0.05
        )
        time.sleep(choices.random() / 4)
        was_running = job.poll() is None
        job.kill()
    return was_running


def inflict(fault, site, s3_server, choices):
    if fault == "cluster":
        site.kill()
        site.start()
    elif fault == "worker node":
        site.kill("worker")
        site.start_worker()
    elif fault == "s3":
        s3_server.kill()
        s3_server.start()
    elif fault == "job":
        while not killed_a_job(site, choices):
            pass
    else:
        wait_until(lambda: site.workers(f"ServeReplica:scopefuse:{fault}"), f"there was a {fault} replica")
        with suppress(psutil.NoSuchProcess, IndexError):
            choices.choice(site.workers(f"ServeReplica:scopefuse:{fault}")).kill()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_no_fault_loses_or_confuses_a_write(kind, tmp_path, request):
    data, s3_server = str(tmp_path / "store"), None
    if kind == "s3":
        data, s3_server = request.getfixturevalue("s3"), request.getfixturevalue("s3_server")
    choices = random.Random(f"{SEED} {kind}")
    kinds = [fault for fault in WEIGHTS if s3_server or fault != "s3"]
    further = iter(lambda: choices.choices(kinds, [WEIGHTS[fault] for fault in kinds])[0], None)
    plan = itertools.chain(choices.sample(kinds, len(kinds)), further if FAULTS else ())
    inflicted = Counter()
    replicas = {"fusion": {"min": 2, "max": 2}, "lexical": {"max": 1}, "vector": {"max": 1}}
    with (
        mock_models() as mock,
        two_nodes(
            tmp_path, data=data, shards=2, replicas=replicas, embedding="m", embeddings={"m": mock.section()}
        ) as site,
        Model([site.api], SEED).running() as model,
    ):
        for fault in itertools.takewhile(lambda _: not FAULTS or inflicted.total() < FAULTS, plan):
            goal = model.counts["writes"] + WRITES_AFTER_A_FAULT
            wait_until(lambda goal=goal: model.counts["writes"] >= goal, f"writes went on after {inflicted}")
            inflict(fault, site, s3_server, choices)
            inflicted[fault] += 1
            print(time.strftime("%X"), fault, dict(model.counts), flush=True)
            mock.requests.clear()
        goal = model.counts["searches"] + 20
        wait_until(lambda: model.counts["searches"] >= goal, "searches went on")
    model.check_store(Store(data))
    print(f"{inflicted.total()} faults on {kind}: {dict(inflicted)}; {dict(model.counts)}")
    assert model.violations == []


@pytest.mark.parametrize("is_fenced", [True, False])
def test_the_model_notices_a_missing_fence(open_api, monkeypatch, is_fenced):
    monkeypatch.setattr("cluster.store.files.TURN_SECONDS", 0)
    if not is_fenced:
        monkeypatch.setattr(table, "_fence", lambda schema: None)
    with mock_models() as mock:
        apis = [open_api(mock.embedder(), shards=1) for _ in range(2)]
        with Model(apis, SEED).running() as model:
            wait_until(lambda: model.counts["writes"] >= 150, "there were enough writes")
    model.check_store(apis[0].engine.store)
    assert (model.violations == []) == is_fenced, model.violations[:5]
