"""Expiry, and erasure as everyday work."""

import time

import pytest

from cluster.maintenance import expiring, purge, purge_scheduler
from cluster.maintenance.upkeep import Upkeep
from cluster.store import Store
from schemas.settings.root import Settings
from tests.cluster.maintenance.test_huge_scopes import made_huge
from tests.support import artifact_path, memory, ok, scope_path

PAST = "2001-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)
    monkeypatch.setattr(expiring, "SECONDS_BETWEEN_SWEEPS", 0)


def seen_on_each_route(api):
    """How many memories each shows."""
    named = {"scope_id": "s"}
    return [
        *(len(api.find("s", "apples", mode=mode)) for mode in ("text", "vector")),
        len(api.listed("s")),
        len(api.listed("s", ids=["a", "b"])),
        1 + len(api.find("s", "kept", limit=1, around=1)[0]["before"]),
        len(api.ids("s", "apples")),
        len(ok(api.post("atomic-memory/list", **named))["items"]),
        len(ok(api.post("memory/search", query="apples", **named))["hits"]),
        len(ok(api.http.get(f"{scope_path('s')}/artifacts/atomic-memory"))["items"]),
        len(ok(api.http.post(f"{scope_path('s')}/artifact-tags/query", json={"tags": ["t"]}))["items"]),
        *(
            1 + api.http.get(artifact_path("s", "a") + end).is_success
            for end in ("", "/state", "/tags", "/revisions")
        ),
    ]


def test_an_expired_memory_is_invisible_on_every_route_with_no_write_between(bench, monkeypatch):
    api, common = bench.api, {"thread": "t", "tags": ["t"]}
    api.add(
        "s",
        {"id": "a", "text": "apples", "ttl": 3600, **common},
        {"id": "b", "text": "apples kept", **common},
    )
    api.add("alone", {"id": "b", "text": "apples kept", **common})
    assert set(seen_on_each_route(api)) == {2}
    later = time.time_ns() + 3601 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    assert set(seen_on_each_route(api)) == set(seen_on_each_route(bench.server())) == {1}
    assert api.find("s", "apples")[0]["score"] == api.find("alone", "apples")[0]["score"]
    assert api.found("s", "apples", now=PAST) == ["b"]


def test_its_id_starts_afresh_and_it_cannot_be_changed_back(bench):
    api = bench.api
    api.add("s", {"id": "a", "text": "zanzibar", "author": "Ada", "expires": PAST})
    assert api.update("s", {"expires": None}, ids=["a"]) == api.delete("s", where={"author": "Ada"}) == 0
    api.add("s", {"id": "a", "text": "apples"})
    for reader in (api, bench.server()):
        (hit,) = reader.find("s", "apples")
        assert (hit["author"], hit["expires"], hit["revision"]) == (None, None, 2)
        assert reader.http.get(f"{artifact_path('s', 'a')}/revisions/1").status_code == 404
    bench.upkeep()
    assert (bench.traces_of("zanzibar"), bench.server().found("s", "apples")) == (set(), ["a"])


def test_a_scopes_ttl_holds_for_new_memories_on_every_route(api):
    api.add("s", {"id": "earlier", "text": "x"})
    path = f"{scope_path('s')}/settings"
    ok(api.http.put(path, json={"ttl": 60}))
    assert ok(api.http.put(path, json={"profile": "classic"})) == {"profile": "classic", "ttl": 60}
    api.add(
        "s",
        {"id": "earlier", "text": "y"},
        {"id": "new", "text": "x"},
        {"id": "own", "text": "x", "ttl": 9**9},
    )
    api.batch("s", memory("batched", "x"))
    soon = {"expires": {"$lt": time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() + 100))}}
    assert (api.listed("s", where=soon), api.listed("s", where={"expires": None})) == (
        ["batched", "new"],
        ["earlier"],
    )
    assert ok(api.http.put(path, json={"ttl": None})) == {"profile": "classic"}


@pytest.mark.parametrize("size", ["small", "huge"])
def test_its_bytes_go_though_nobody_asks(bench, size):
    bench = made_huge(bench) if size == "huge" else bench
    bench.api.add("s", *(f"apples {n}" for n in range(50)), {"id": "extended", "text": "pears", "ttl": 3600})
    bench.api.add("s", {"id": "later", "text": "mombasa", "ttl": 3600}, {"text": "zanzibar", "expires": PAST})
    keeper = Upkeep(Store(bench.settings["data"]), Settings(**bench.settings))
    keeper.run_slow_round()
    for _ in range(3):
        keeper.run_round()
    assert bench.traces_of("zanzibar") == set() != bench.traces_of("mombasa")
    bench.api.update("s", {"expires": None}, ids=["extended"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(expiring, "clock", lambda: time.time_ns() // 1000 + 3601 * 10**6)
        patch.setattr(purge_scheduler, "SECONDS_BETWEEN_REBUILDS", 0)
        for _ in range(3):
            keeper.run_round()
    assert (bench.traces_of("mombasa"), len(bench.server().listed("s"))) == (set(), 51)


def test_a_write_that_comes_just_before_the_erasure_is_kept(bench, failpoints):
    bench.api.add("s", {"id": "a", "text": "old", "expires": PAST})
    failpoints.once("expiry.before_commit", lambda: bench.api.add("s", {"id": "a", "text": "new"}))
    bench.upkeep()
    assert [memory["text"] for memory in bench.server().memories("s")] == ["new"]


def test_an_extension_that_lands_after_the_sweep_has_looked_is_kept(bench, failpoints, monkeypatch):
    bench.api.add("s", {"id": "a", "text": "apples", "ttl": 3600})
    monkeypatch.setattr(
        expiring, "clock", lambda: time.time_ns() // 1000 + 3601 * 10**6
    )  # the keeper's is ahead
    failpoints.once("expiry.before_commit", lambda: bench.api.update("s", {"expires": None}, ids=["a"]))
    bench.upkeep()
    assert [memory["expires"] for memory in bench.server().memories("s")] == [None]


def test_a_huge_scopes_deletions_share_a_rebuild_and_reload_nothing(bench, failpoints, monkeypatch):
    huge = made_huge(bench)
    huge.api.add("s", *({"id": f"m{n}", "text": f"apples doomed{n}x"} for n in range(60)))
    huge.command("compact")
    sleeper = huge.server()
    assert len(sleeper.find("s", "apples", limit=100)) == 60
    keeper, rebuilds = (
        Upkeep(Store(huge.settings["data"]), Settings(**huge.settings)),
        failpoints.record("vector_table.before_write"),
    )
    for n in range(10):
        huge.api.delete("s", ids=[f"m{n}"])
        keeper.run_round()
        keeper.run_slow_round()
    assert len(rebuilds) == 1
    monkeypatch.setattr(purge_scheduler, "SECONDS_BETWEEN_REBUILDS", 0)
    keeper.run_round()
    assert (len(rebuilds), huge.traces_of("doomed9x")) == (2, set())
    for channel in (sleeper.engine.lexical, sleeper.engine.vector):
        channel.indexes._build = None
    heads = sleeper.engine.catalogs._cached("s").heads
    assert set(sleeper.found("s", "apples", limit=100)) == {f"m{n}" for n in range(10, 60)}
    assert sleeper.engine.catalogs._cached("s").heads is heads
