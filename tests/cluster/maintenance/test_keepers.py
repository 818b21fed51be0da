"""Several keepers on one store, and what a shard costs while nothing happens to it."""

import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from cluster.maintenance import purge, watch
from cluster.maintenance.upkeep import SHARED, Upkeep
from cluster.store import Store, Table
from schemas.settings.root import Settings
from tests.failpoints import Killed
from tests.faults.site import wait_until

FIRST, SECOND = "shard-0000", "shard-0001"


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)


@pytest.fixture
def scopes(bench):
    """One in each shard, by the shard's name. Each has a memory to erase, and one that has expired."""
    scopes = {bench.api.engine.store.shard_of(f"s{n}").name: f"s{n}" for n in range(20)}
    for scope in scopes.values():
        expired = {"text": f"expired{scope}z", "expires": "2020-01-01T00:00:00Z"}
        bench.api.add(scope, "apples", {"id": "secret", "text": f"secret{scope}z"}, expired)
    return scopes


def keeper_of(bench, shares, **settings):
    return Upkeep(Store(bench.settings["data"]), Settings(**bench.settings | settings), shares.__contains__)


def settle(*keepers):
    for keeper in keepers * 4:
        keeper.run_round()


def left(bench, scope):
    return [word for word in ("secret", "expired") if bench.traces_of(f"{word}{scope}z")]


def test_a_keeper_looks_after_its_own_shards_and_those_that_it_is_left(bench, scopes):
    for scope in scopes.values():
        bench.api.delete(scope, ids=["secret"])
    settle(keeper := keeper_of(bench, shares := {FIRST}))
    assert [left(bench, scopes[shard]) for shard in (FIRST, SECOND)] == [[], ["secret", "expired"]]
    shares.add(SECOND)
    settle(keeper)
    assert left(bench, scopes[SECOND]) == []


def test_their_figures_add_up_to_a_sole_keepers_also_after_a_shard_has_changed_hands(bench, scopes):
    settle(sole := keeper_of(bench, {FIRST, SECOND, SHARED}))
    some, others = {FIRST, SECOND}, {SHARED}
    keepers = keeper_of(bench, some), keeper_of(bench, others)
    for _ in range(2):
        settle(*keepers)
        assert sum(keeper.figures()["fragments"] for keeper in keepers) == sole.figures()["fragments"] > 0
        others.add(some.pop())


def test_two_that_both_own_every_shard_do_no_harm(bench, scopes):
    for scope in scopes.values():
        bench.api.delete(scope, ids=["secret"])
    keepers = [keeper_of(bench, {FIRST, SECOND, SHARED}) for _ in range(2)]
    threads = [threading.Thread(target=settle, args=[keeper]) for keeper in keepers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    settle(*keepers)
    for scope in scopes.values():
        assert (left(bench, scope), [own["text"] for own in bench.server().memories(scope)]) == (
            [],
            ["apples"],
        )


def test_a_purge_that_failed_in_its_last_step_is_finished_though_its_shard_has_gone(
    bench, scopes, failpoints
):
    settle(keeper := keeper_of(bench, shares := {FIRST}))
    bench.api.add(scopes[FIRST], {"id": "named7z", "text": "pears"})
    bench.api.delete(scopes[FIRST], ids=["named7z"])
    failpoints.fail("purge.after_pseudonyms", OSError("the store went away"))
    keeper.run_round()
    assert bench.traces_of("named7z") and keeper.figures()["erasure_backlog_seconds"]
    shares.clear()
    keeper.run_round()
    assert (bench.traces_of("named7z"), keeper.figures()["erasure_backlog_seconds"]) == (set(), 0)


def test_what_another_keepers_killed_purge_left_during_a_rest_is_removed(bench, scopes, failpoints):
    settle(resting := keeper_of(bench, {FIRST}))
    bench.api.add(scopes[FIRST], {"id": "named7z", "text": "pears"})
    failpoints.fail("commit.after_upload", RuntimeError)  # leaves a file that no version names
    assert bench.api.try_memories(scopes[FIRST], "delete", ids=["named7z"]).status_code == 500
    bench.api.delete(scopes[FIRST], ids=["named7z"])
    failpoints.fail("purge.after_pseudonyms")
    with pytest.raises(Killed):
        keeper_of(bench, {FIRST}).run_round()
    assert bench.traces_of("named7z")
    settle(resting)
    assert bench.traces_of("named7z") == set()


def test_an_idle_shard_costs_one_look_in_each_rest_and_its_next_erasure_is_still_purged(
    bench, scopes, monkeypatch
):
    now, looks, rounds = [0.0], Counter(), Counter()
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: now[0]))
    latest = Table.latest
    monkeypatch.setattr(Table, "latest", lambda table: looks.update([table.name]) or latest(table))

    def owns(name):
        rounds.update([threading.get_ident()])
        return name == FIRST

    def looks_after(seconds):
        looks.clear()
        now[0] += seconds
        rounds.clear()
        wait_until(
            lambda: sum(count > 12 for count in rounds.copy().values()) == 3,
            "each thread went round",
            60,
            0.01,
        )
        return looks[FIRST]

    settle(
        keeper := Upkeep(
            Store(bench.settings["data"]), Settings(**bench.settings, upkeep_interval=0.01), owns
        )
    )
    threads = keeper.start()
    try:
        looks_after(1)
        assert [looks_after(seconds) for seconds in (3600, 29, 2, 0)] == [1, 0, 1, 0]
        bench.api.delete(scopes[FIRST], ids=["secret"])

        def is_purged():
            now[0] += watch.LONGEST_REST_SECONDS
            return not len(purge.pending_erasures(bench.api.engine.store.shards()[0]))

        wait_until(is_purged, "it was purged", 60, 0.05)
        wait_until(lambda: not keeper.figures()["erasure_backlog_seconds"], "the purge ended", 60, 0.05)
    finally:
        keeper.stop()
        for thread in threads:
            thread.join()
    assert left(bench, scopes[FIRST]) == []
