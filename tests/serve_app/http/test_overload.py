import asyncio
import gc
import threading
from collections import Counter
from contextlib import asynccontextmanager

import httpx
import pytest

from schemas.settings.operations import Limits
from serve_app.api import create_api
from serve_app.http.admission import Admission, Throttled
from serve_app.http.responses import error_response
from serve_app.http.state import ServerState
from tests.mock_models import mock_models
from tests.support import memory, new_engine, refusal

HEAVY_QUERY = "apples " * 40  # parsed on the event loop, but searched in a thread of its scope


@asynccontextmanager
async def serving(folder, **limits):
    """Yields a client, and a function that starts a search of a scope."""
    transport = httpx.ASGITransport(create_api(ServerState(new_engine(folder, limits=limits))))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        for scope in ("stuck", "stuck0", "stuck1", "stuck2", "cold", "quiet"):
            await http.post(f"/v1/scopes/{scope}/batch", json={"artifacts": [memory("a", "apples")]})

        def ask(scope):
            path = f"/v1/scopes/{scope}/artifacts/atomic-memory/search"
            query = HEAVY_QUERY if scope.startswith("stuck") else "apples"
            return asyncio.ensure_future(http.post(path, json={"query": query}))

        yield http, ask


@pytest.fixture
def stalling(tmp_path, failpoints):
    """Like `serving`, and also yields the event that the searches of the `stuck` scopes wait for."""
    gate = threading.Event()
    failpoints.on("lexical.before_search", lambda query: len(query) > 100 and gate.wait())

    @asynccontextmanager
    async def stalling_(**limits):
        async with serving(tmp_path, **limits) as (http, ask):
            yield http, ask, gate

    yield stalling_
    gate.set()


def test_past_its_bound_the_server_refuses_at_once_and_stays_alive(stalling):
    async def run():
        async with stalling(requests=3) as (http, ask, gate):
            held = [ask(f"stuck{n}") for n in range(3)]
            refused = await ask("quiet")
            assert (refusal(refused)[:2], refused.headers["Retry-After"]) == ((503, "server_overloaded"), "1")
            assert (await http.get("/health/live")).status_code == 200
            gate.set()
            assert [response.status_code for response in await asyncio.gather(*held)] == [200] * 3
            assert (await ask("quiet")).status_code == 200

    asyncio.run(run())


def test_a_flooding_scope_waits_in_its_own_queue_and_is_refused_alone(stalling, monkeypatch, failpoints):
    started = failpoints.record("search.before_plan")
    monkeypatch.setattr("cluster.concurrency.fair_semaphore.CONTENDED_SECONDS", 3600)

    async def run():
        async with stalling(scope_requests=10, scope_searches=2) as (_, ask, gate):
            held = [ask("stuck") for _ in range(10)]
            refused = await ask("stuck")
            assert (refusal(refused)[:2], refused.headers["Retry-After"]) == ((429, "rate_limited"), "1")
            assert (await ask("quiet")).status_code == 200
            assert Counter(scope for scope, _ in started) == {"stuck": 2, "quiet": 1}
            gate.set()
            assert {response.status_code for response in await asyncio.gather(*held)} == {200}

    asyncio.run(run())


def test_a_few_floods_together_leave_room(stalling):
    async def run():
        async with stalling(requests=16, scope_requests=8) as (_, ask, gate):
            floods = [ask(f"stuck{n}") for n in range(3) for _ in range(8)]
            assert (await ask("quiet")).status_code == 200
            gate.set()
            assert {response.status_code for response in await asyncio.gather(*floods)} == {200, 429}

    asyncio.run(run())


def test_refusals_that_are_held_back_are_few_and_keep_nothing_of_their_requests(tmp_path, monkeypatch):
    monkeypatch.setattr("serve_app.http.admission.RETRIES_A_SECOND", 1 / 3600)
    monkeypatch.setattr("serve_app.http.admission.LONGEST_RETRY_SECONDS", 3600)
    monkeypatch.setattr("serve_app.http.middleware.LONGEST_REFUSAL_SECONDS", 3600)

    async def run():
        async with serving(tmp_path, requests=2, scope_rate=0.001) as (_, ask):
            flood = [ask("quiet") for _ in range(9)]
            answered, _ = await asyncio.wait(flood, timeout=20, return_when=asyncio.FIRST_COMPLETED)
            assert [search.result().status_code for search in answered] == [429]
            gc.collect()
            assert not any(type(thing) is Throttled and thing.backlog > 60 for thing in gc.get_objects())

    asyncio.run(run())


def test_a_flood_of_readiness_checks_shares_its_probes(tmp_path, failpoints):
    probes = failpoints.record("health.before_probes")

    async def run():
        async with serving(tmp_path) as (http, _):
            answers = await asyncio.gather(*(http.get("/health/ready") for _ in range(50)))
            assert ({answer.status_code for answer in answers}, len(probes)) == ({200}, 1)
            await http.get("/health/ready")
            assert len(probes) == 2

    asyncio.run(run())


def test_a_request_past_its_deadline_gives_up_its_place(stalling):
    async def run():
        async with stalling(read_timeout=1, scope_searches=1) as (_, ask, gate):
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
        async with serving(tmp_path) as (http, ask):
            warm = http._transport.app._app._server.engine.lexical.indexes
            load, loaded = warm.load, asyncio.Event()

            async def slow_load(need, rows):
                if need.key.scope_id == "cold":
                    await loaded.wait()
                return await load(need, rows)

            warm.load = slow_load
            cold = [ask("cold") for _ in range(3)]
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


def test_the_more_are_refused_the_later_they_are_to_return(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0)
    (admission := Admission(Limits(requests=1))).open = 1
    waits = Counter()
    for _ in range(4000):
        with pytest.raises(Throttled) as refused:
            admission.require_room()
        waits[int(error_response(refused.value).headers["Retry-After"])] += 1
    assert (min(waits), max(waits)) == (1, 60)
    assert max(count for wait, count in waits.items() if wait < 60) <= 51


@pytest.mark.parametrize(
    "limit", ["cluster.channels.base.BATCH_WAIT_SECONDS", "retrieval.index.passage_index.MANY_PASSAGES"]
)
def test_a_search_that_is_asked_again_alone_is_embedded_once(open_api, monkeypatch, limit):
    monkeypatch.setattr(limit, 0)
    with mock_models() as mock:
        (api := open_api(mock.embedder())).batch("s", memory("a", "apples"))
        assert (api.ids("s", "apples", mode="hybrid"), len(mock.requests)) == (["a"], 2)
