import asyncio
import gc
import json
import logging
import weakref
from collections import Counter
from contextlib import asynccontextmanager

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from schemas.settings.operations import Limits
from serve_app.api import create_api
from serve_app.deploy.placement import place
from serve_app.http.admission import Admission, Refusal
from serve_app.http.front import Front
from serve_app.telemetry import metrics
from serve_app.telemetry.logs import JsonLines
from tests.mock_models import Faults, mock_models
from tests.support import memory, new_engine, refusal


@asynccontextmanager
async def stalling(folder, **limits):
    """A client, a search, the gate that opens the scope `stuck`, and the searches that wait at that gate."""
    engine = new_engine(folder, limits=limits)
    gate, waiting, search = asyncio.Event(), [], engine.search

    async def stalled(scope_id, *more):
        if scope_id.startswith("stuck"):
            waiting.append(scope_id := "stuck")
            await gate.wait()
        return await search(scope_id, *more)

    engine.search = stalled
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(create_api(Front(engine))), base_url="http://localhost"
    ) as http:
        for scope in ("stuck", "quiet"):
            await http.post(f"/v1/scopes/{scope}/batch", json={"artifacts": [memory("a", "apples")]})

        def ask(scope):
            return asyncio.ensure_future(
                http.post(f"/v1/scopes/{scope}/artifacts/atomic-memory/search", json={"query": "apples"})
            )

        yield http, ask, gate, waiting


def test_past_its_bound_the_server_refuses_at_once_and_stays_alive(tmp_path):
    async def run():
        async with stalling(tmp_path, requests=3) as (http, ask, gate, _):
            held = [ask(f"stuck{n}") for n in range(3)]
            refused = await ask("quiet")
            assert (refusal(refused)[:2], refused.headers["Retry-After"]) == ((503, "server_overloaded"), "1")
            assert (await http.get("/health/live")).status_code == 200
            gate.set()
            assert [response.status_code for response in await asyncio.gather(*held)] == [200] * 3
            assert (await ask("quiet")).status_code == 200

    asyncio.run(run())


def test_a_flooding_scope_waits_in_its_own_queue_and_is_refused_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("cluster.concurrency.fair_semaphore.CONTENDED_SECONDS", 3600)

    async def run():
        async with stalling(tmp_path, scope_requests=10, scope_searches=2) as (_, ask, gate, waiting):
            held = [ask("stuck") for _ in range(10)]
            refused = await ask("stuck")
            assert (refusal(refused)[:2], refused.headers["Retry-After"]) == ((429, "rate_limited"), "1")
            assert ((await ask("quiet")).status_code, len(waiting)) == (200, 2)
            gate.set()
            assert {response.status_code for response in await asyncio.gather(*held)} == {200}

    asyncio.run(run())


def test_a_few_floods_together_leave_room(tmp_path):
    async def run():
        async with stalling(tmp_path, requests=16, scope_requests=8) as (_, ask, gate, _):
            floods = [ask(f"stuck{n}") for n in range(3) for _ in range(8)]
            assert (await ask("quiet")).status_code == 200
            gate.set()
            assert {response.status_code for response in await asyncio.gather(*floods)} == {200, 429}

    asyncio.run(run())


def test_refusals_that_are_held_back_are_few_and_keep_nothing_of_their_requests(tmp_path, monkeypatch):
    refused = weakref.WeakSet()

    def refuse(*_):
        refused.add(error := Refusal("rate_limited", "too many"))
        error.backlog = 3600
        raise error

    async def run():
        async with stalling(tmp_path, requests=2) as (_, ask, _, _):
            monkeypatch.setattr(Admission, "_share_for_one_more", refuse)
            monkeypatch.setattr("serve_app.http.gate.LONGEST_REFUSAL_SECONDS", 3600)
            flood = [ask("stuck") for _ in range(9)]
            answered, _ = await asyncio.wait(flood, timeout=20, return_when=asyncio.FIRST_COMPLETED)
            gc.collect()
            assert ([own.result().status_code for own in answered], len(refused)) == ([429], 0)

    asyncio.run(run())


def test_a_flood_of_readiness_checks_shares_its_probes(tmp_path, monkeypatch):
    probes = []
    monkeypatch.setattr("cluster.store.Store.check", lambda _: probes.append(1))

    async def run():
        async with stalling(tmp_path) as (http, *_):
            probes.clear()
            answers = await asyncio.gather(*(http.get("/health/ready") for _ in range(50)))
            assert ({answer.status_code for answer in answers}, len(probes)) == ({200}, 1)
            await http.get("/health/ready")
            assert len(probes) == 2

    asyncio.run(run())


def test_a_request_past_its_deadline_gives_up_its_place(tmp_path):
    async def run():
        async with stalling(tmp_path, read_timeout=1, scope_searches=1) as (_, ask, gate, _):
            late = await asyncio.gather(*(ask("stuck") for _ in range(3)))
            assert {refusal(response)[:2] for response in late} == {(503, "server_overloaded")}
            gate.set()
            assert (await ask("stuck")).status_code == 200

    asyncio.run(run())


def test_a_scopes_rate_covers_every_route_and_no_other_scope(api, open_api):
    for scope in ("s", "other"):
        api.batch(scope, memory("a", "apples"))
    limited = open_api(limits={"scope_rate": 0.001})
    assert limited.ids("s", "apples") == limited.ids("other", "apples") == ["a"]
    for response in (
        limited.try_search("s", "q"),
        limited.read("s", "a"),
        limited.post("memory/search", scope_id="s", query="q"),
    ):
        assert refusal(response)[:2] == (429, "rate_limited")


def test_a_cold_scope_holds_up_no_other(tmp_path):
    async def run():
        async with stalling(tmp_path) as (http, ask, gate, _):
            warm = http._transport.app._app._front.engine.lexical.warm
            load, loaded = warm.load, asyncio.Event()

            async def slow_load(need):
                if need.key.scope_id == "stuck":
                    await loaded.wait()
                return await load(need)

            warm.load = slow_load
            gate.set()
            cold = [ask("stuck") for _ in range(3)]
            for _ in range(3):
                assert (await asyncio.wait_for(ask("quiet"), 20)).status_code == 200
            assert not any(search.done() for search in cold)
            loaded.set()
            assert [len(response.json()["results"]) for response in await asyncio.gather(*cold)] == [1] * 3

    asyncio.run(run())


def test_a_large_scope_answers_alike_from_its_own_thread(hybrid_api, monkeypatch):
    hybrid_api.batch("s", memory("a", "apples"), memory("b", "pears"))
    expected = hybrid_api.search("s", "apples", mode="hybrid", profile="contextual", include_scores=True)
    monkeypatch.setattr("retrieval.index.passage_index.MANY_PASSAGES", 1)
    assert (
        hybrid_api.search("s", "apples", mode="hybrid", profile="contextual", include_scores=True) == expected
    )


def test_scopes_keep_to_their_replicas_and_a_hot_one_spreads():
    def home(scope, replicas):
        return next(iter(place([scope], replicas, Counter())))

    scopes, three = [f"s{n}" for n in range(600)], ("r1", "r2", "r3")
    assert min(Counter(home(scope, three) for scope in scopes).values()) > 150
    assert all(home(scope, (*three, "r4")) in (home(scope, three), "r4") for scope in scopes)
    assert len(place(["hot"] * 8, three, Counter())) == 1
    assert sorted(map(len, place(["hot"] * 64, three, Counter()).values())) == [32, 32]


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_count_requests_and_name_no_scope(hybrid_api):
    hybrid_api.batch("tenant", memory("a", "apples"), embed=False)
    for scope in ("tenant", "tenant", "absent"):
        hybrid_api.try_search(scope, "apples", mode="hybrid")
    found = samples(text := hybrid_api.http.get("/metrics").text)
    assert [found["scopefuse_requests_total", "search_artifacts", status] for status in ("200", "404")] == [
        2,
        1,
    ]
    assert found["scopefuse_request_seconds_bucket", "+Inf", "put_batch"] == 1
    assert (found["scopefuse_degraded_searches_total", "unembedded-records"], "tenant" in text) == (2, False)


def test_the_totals_of_a_replica_that_has_gone_stay_but_not_its_gauges(monkeypatch):
    sums, counts = metrics.Sums(), metrics.RequestCounts()
    counts.add("search", 200, 0.1)

    def after_a_report_from(replica):
        asyncio.run(
            sums.report(metrics.Report(replica, counts.totals(), metrics.replica_gauges("fusion", 0)))
        )
        found = samples(asyncio.run(sums.exposition()).decode())
        return found["scopefuse_requests_total", "search", "200"], found.get(("scopefuse_replicas", "fusion"))

    assert list(map(after_a_report_from, "aab")) == [(1, 1), (1, 1), (2, 2)]
    for name in ("GONE_AFTER_SECONDS", "FORGOTTEN_AFTER_SECONDS"):
        monkeypatch.setattr(metrics, name, -1)
    assert after_a_report_from("c") == (3, None)


@pytest.fixture
def log_lines():
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(JsonLines("fusion").format(record))
    logging.getLogger("scopefuse").addHandler(handler)
    yield lines
    logging.getLogger("scopefuse").removeHandler(handler)


def test_a_failure_is_logged_under_its_request_id_without_the_users_text(api, log_lines, monkeypatch):
    api.batch("s", memory("a", "apples"))
    monkeypatch.setattr("cluster.search.searcher.plan_search", lambda family, request, *_: int(request.query))
    response = api.try_search("s", "my secret")
    (line,) = log_lines
    assert (json.loads(line)["request_id"], json.loads(line)["errors"][0]["type"]) == (
        response.headers["X-PowerContext-Request-ID"],
        "ValueError",
    )
    assert "secret" not in line


def test_no_log_gets_the_texts_of_a_write_that_the_model_failed(open_api, caplog):
    with mock_models() as mock:
        (api := open_api(mock.embedder())).batch("s", memory("a", "apples"))
        mock.faults = Faults(answer=b"{}")
        assert api.try_batch("s", memory("b", "my secret")).status_code == 500
    assert ("embedding model" in caplog.text, "my secret" in caplog.text) == (True, False)


def test_the_more_are_refused_the_later_they_are_to_return(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0)
    (admission := Admission(Limits(requests=1))).open = 1
    waits = Counter()
    for _ in range(4000):
        with pytest.raises(Refusal) as refused:
            admission.require_room()
        waits[refused.value.retry_after] += 1
    assert (min(waits), max(waits)) == (1, 60)
    assert max(count for wait, count in waits.items() if wait < 60) <= 51


@pytest.mark.parametrize(
    "limit", ["cluster.channels.channels.HURRY_SECONDS", "retrieval.index.passage_index.MANY_PASSAGES"]
)
def test_a_search_that_is_asked_again_alone_is_embedded_once(open_api, monkeypatch, limit):
    monkeypatch.setattr(limit, 0)
    with mock_models() as mock:
        (api := open_api(mock.embedder())).batch("s", memory("a", "apples"))
        assert (api.ids("s", "apples", mode="hybrid"), len(mock.requests)) == (["a"], 2)
