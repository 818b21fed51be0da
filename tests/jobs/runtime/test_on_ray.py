"""Jobs on real Ray workers, killed halfway, beside a real cluster that is searched and written to."""

import itertools
import json
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import psutil
import pytest
import yaml

from cluster.store import Store
from tests.jobs.support import notes
from tests.mock_models import mock_models
from tests.support import COMMAND, memory, served

pytestmark = pytest.mark.slow

RECORDS = 45_000  # half of them still take Ray
SCOPES = ["s0", "s1", "s2"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "jobs.py").write_text("raise RuntimeError('the wrong module was imported')")
    with mock_models() as mock:
        models = {
            name: mock.section(name, dimensions=width, batch_size=512)
            for name, width in (("old", 8), ("new", 12))
        }
        (folder / "settings.yaml").write_text(
            yaml.safe_dump({"shards": 2, "embedding": "old", "embeddings": models})
        )
        rows = (
            {
                "id": note["artifact_id"],
                "scope": SCOPES[n % 3],
                "text": note["content"]["text"] + " 数据库迁移安排在周五晚上",
            }
            for n, note in enumerate(notes(RECORDS))
        )
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        loaded = finished(start(folder, "store", "ingest", "rows.jsonl"))
        assert (loaded["rows"], loaded["workers"] > 0) == (RECORDS, True)
        shutil.copytree(folder / "store", folder / "undisturbed")
        with served(folder / "store", "--config", folder / "settings.yaml") as (_, api):
            yield folder, api, mock


def start(folder, store, *arguments):
    flags = "--data", store, "--config", "settings.yaml", "--json"
    return subprocess.Popen([COMMAND, *arguments, *flags], cwd=folder, stdout=subprocess.PIPE)


def finished(job):
    output, _ = job.communicate(timeout=600)
    assert job.returncode == 0
    return json.loads(output)


def made_by_jobs(store, column):
    """Of the loaded records."""
    wanted = f"entry = 'passages' AND {column} IS NOT NULL AND artifact_id LIKE 'm%'"
    tables = (
        shard.latest().to_table(["scope_id", "artifact_id", column], filter=wanted)
        for shard in store.shards()
    )
    return Counter(
        (row["scope_id"], row["artifact_id"], *row[column]) for table in tables for row in table.to_pylist()
    )


@contextmanager
def traffic(api, name):
    """Yields the acknowledged writes. Any failed or degraded request fails the test."""
    done, written = Event(), []

    def write():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            scope, word = SCOPES[number % 3] if number % 50 else f"{name}-{number}", f"{name}x{number}"
            api.batch(scope, memory(f"live-{word}", word))
            written.append((scope, word))
            assert api.ids(scope, word)[0] == f"live-{word}"

    def search():
        for scope in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(SCOPES)):
            response = api.try_search(scope, "apples ledger", mode="hybrid")
            assert (response.status_code, response.headers.get("X-Scopefuse-Degraded")) == (200, None)
            assert len(response.json()["results"]) == 10
            time.sleep(0.02)

    with ThreadPoolExecutor(2) as threads:
        clients = [threads.submit(write), threads.submit(search)]
        try:
            yield written
        finally:
            done.set()
        for client in clients:
            client.result()


@pytest.mark.parametrize(
    ("command", "column"),
    [(("retokenize", "--analyzer", "plain"), "tokens"), (("backfill", "--embedding", "new"), "vectors")],
    ids=["retokenize", "backfill"],
)
def test_a_killed_job_goes_on_and_nobody_notices(site, command, column):
    folder, api, mock = site
    store = Store(str(folder / "store"))
    mock.requests.clear()
    with traffic(api, command[0]) as written:
        job = start(folder, "store", *command)
        while (
            sum(
                shard.latest().count_rows(f"entry = 'passages' AND {column} IS NOT NULL")
                for shard in store.shards()
            )
            < RECORDS * 0.45
        ):
            assert job.poll() is None, "the job ended before it could be killed"
            time.sleep(0.2)
        family = psutil.Process(job.pid).children(recursive=True)
        job.kill()
        job.communicate()
        _, alive = psutil.wait_procs(family, timeout=20)
        assert family and [member for member in alive if member.status() != psutil.STATUS_ZOMBIE] == []
        second = finished(start(folder, "store", *command))
    assert 0.3 < second["records"] / RECORDS < 0.65

    embedded = sum("数据" in text for request in mock.requests for text in request.body["input"])
    print(f"{len(written)} writes; second run {second['records']} records; {embedded} texts embedded")
    assert embedded < 1.1 * RECORDS
    finished(start(folder, "undisturbed", *command))
    assert made_by_jobs(store, column) == made_by_jobs(Store(str(folder / "undisturbed")), column)
    for scope, word in written:
        (best, *_) = api.search(scope, word, include_scores=True)
        assert best["artifact_id"] == f"live-{word}"
    for scope in {scope for scope, _ in written}:
        assert "X-Scopefuse-Degraded" not in api.try_search(scope, "apples", mode="vector").headers

    third = finished(start(folder, "store", *command, *(f"--scope={scope}" for scope in SCOPES)))
    assert (third["records"], third["scopes"], third["workers"]) == (0, 0, 0)


def test_a_compaction_fails_no_request(site):
    folder, api, _ = site
    with traffic(api, "compact") as written:
        assert finished(start(folder, "store", "compact", "--drop-previous"))["fragments_merged"]
    assert all(api.ids(scope, word)[0] == f"live-{word}" for scope, word in written)
