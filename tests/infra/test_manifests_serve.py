"""The application as the RayService deploys it, on a real cluster of two nodes, and as Compose does."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from benchmarks.manifests import Manifests
from cluster.maintenance.purge import pending_erasures
from cluster.store import Store
from tests.faults.site import wait_until
from tests.infra.test_infra import COMPOSE
from tests.support import Api, refusal, served

pytestmark = pytest.mark.slow

SCOPES = [f"scope{number}" for number in range(40)]


def processes(title):
    found = []
    for process in psutil.Process(os.getpid()).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if title in "".join(process.cmdline()[:1]) else []
    return found


def gauge(api, series):
    found = re.search(rf"^scopefuse_{re.escape(series)} (\S+)", api.http.get("/metrics").text, re.MULTILINE)
    return found and float(found[1])


def listeners(title):
    return {
        link.laddr for own in processes(title) for link in own.net_connections() if link.status == "LISTEN"
    }


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("manifests") / "store"


@pytest.fixture(scope="module")
def nodes(store):
    """An Api for each node's proxy."""
    system = Manifests("manifests", embedding="none", upkeep_interval=0.5, jobs={"cleanup_grace": 0.5})
    with (
        system.serving(store) as target,
        httpx.Client(base_url=target.url, headers=target.headers, timeout=60, trust_env=False) as head,
        httpx.Client(
            base_url=system.worker_url, headers=target.headers, timeout=60, trust_env=False
        ) as worker,
    ):
        wait_until(
            lambda: len(listeners("haproxy")) == 2 and worker.get("/-/healthz").is_success, "both served"
        )
        for scope in SCOPES:
            Api(head).add(
                scope,
                {"id": "kept", "text": "apples"},
                {"id": "a", "text": "pears"},
                {"id": "b", "text": "plums"},
            )
        yield Api(head), Api(worker)


def test_composes_server_has_two_fusion_replicas_and_finishes_open_requests_when_stopped(
    tmp_path, monkeypatch, mock
):
    for name, value in COMPOSE["scopefuse"]["environment"].items():
        if name.startswith("SCOPEFUSE_"):
            monkeypatch.setenv(name, value)
    (config := tmp_path / "settings.yaml").write_text(
        json.dumps({"embedding": "m", "embeddings": {"m": mock.section()}})
    )
    with ThreadPoolExecutor() as threads, served(tmp_path / "store", "--config", config) as (process, api):
        wait_until(lambda: gauge(api, 'replicas{deployment="fusion"}') == 2, "both reported", 60)
        assert listeners("haproxy") == {("127.0.0.1", api.http.base_url.port)}
        family, asked = psutil.Process(process.pid).children(recursive=True), len(mock.requests)
        mock.faults.slow = True
        write = threads.submit(api.add, "s", {"id": "late", "text": "apples"})
        wait_until(lambda: len(mock.requests) > asked, "the write was being embedded", 60, 0.05)
        process.terminate()
        wait_until(lambda: api.http.get("/health/live").status_code == 503, "it took no more", 60, 0.05)
        mock.recover()
        assert (write.result(), process.wait(60)) == (["late"], 0)
    assert [own for own in psutil.wait_procs(family, 10)[1] if own.status() != psutil.STATUS_ZOMBIE] == []


def test_no_node_or_route_makes_a_second_copy_of_a_scope(nodes):
    def cached_after(ask):
        for scope in SCOPES:
            ask(scope)
        # Every replica has reported once the counters hold these requests.
        series = 'requests_total{operation="get_scope",status="404"}'
        before = gauge(nodes[0], series) or 0
        for scope in SCOPES:
            nodes[0].http.get(f"/v1/scopes/no{scope}")
        wait_until(lambda: (gauge(nodes[0], series) or 0) >= before + len(SCOPES), "all had reported", 60)
        return gauge(nodes[0], 'cache_bytes{deployment="fusion"}')

    def by_path(api, scope):
        assert api.found(scope, "apples") == ["kept"]

    def by_body(api, scope):
        assert api.post("atomic-memory/search", scope_id=scope, query="apples").status_code == 200

    first = cached_after(lambda scope: by_path(nodes[0], scope))
    assert gauge(nodes[0], 'replicas{deployment="fusion"}') == 2
    again = cached_after(lambda scope: [ask(api, scope) for api in nodes for ask in (by_path, by_body)])
    assert 0 < again < 1.2 * first


def test_only_the_proxies_let_anyone_in_and_they_ask_for_a_key(nodes):
    assert {address.port for address in listeners("haproxy")} == {api.http.base_url.port for api in nodes}
    assert refusal(nodes[0].http.get("/v1/scopes", headers={"Authorization": ""})) == (
        401,
        "unauthorized",
        None,
    )
    assert not processes("ProxyActor")
    assert {address.ip for address in listeners("HAProxyManager")} <= {"127.0.0.1", "::ffff:127.0.0.1"}
    ports = [address for address in listeners("scopefuse:fusion") if 30_000 <= address.port < 31_000]
    assert [address.ip for address in ports] == ["127.0.0.1"] * 2
    for _, port in ports:
        direct = httpx.get(
            f"http://127.0.0.1:{port}/v1/scopes", headers=nodes[0].http.headers, trust_env=False
        )
        assert (direct.status_code, direct.text) == (403, "")


def test_the_keepers_stay_off_the_head_and_one_does_the_work_of_another_that_has_died(nodes, store):
    api, keepers = nodes[0], processes("scopefuse:keeper")
    [head] = processes("ServeController")
    assert [keeper.ppid() != head.ppid() for keeper in keepers] == [True, True]
    wait_until(lambda: gauge(api, 'replicas{deployment="keeper"}') == 2, "both reported", 60)
    for memory_id, victim in (("a", None), ("b", keepers[0])):
        if victim:
            victim.kill()
        assert [api.delete(scope, ids=[memory_id]) for scope in SCOPES] == [1] * len(SCOPES)
        shards = Store(str(store)).shards()
        wait_until(
            lambda shards=shards: not any(len(pending_erasures(own)) for own in shards), "all was purged", 120
        )
    series = 'requests_total{operation="delete_memories",status="200"}'
    wait_until(lambda: gauge(api, series) == 2 * len(SCOPES), "the counters were whole", 60)


def test_searches_outlast_a_replica_and_with_none_left_the_refusal_has_the_envelope(nodes):
    api, (first, second) = nodes[0], processes("scopefuse:fusion")
    with ThreadPoolExecutor(4) as threads:
        answers = [threads.submit(api.found, scope, "apples") for scope in SCOPES * 5]
        answers[20].result()
        first.kill()
        assert [answer.result() for answer in answers] == [["kept"]] * len(answers)
    for replica in {second, *processes("scopefuse:fusion")}:
        replica.kill()
    second.wait(10)
    assert refusal(api.try_memories(SCOPES[0], "search", query="apples")) == (503, "server_overloaded", None)
    wait_until(
        lambda: api.try_memories(SCOPES[0], "search", query="apples").is_success, "it was replaced", 120
    )
