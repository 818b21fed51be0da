import shutil
from pathlib import Path

import pytest

from cluster.maintenance.upkeep import Upkeep
from cluster.store import Store
from cluster.store.cleaning import repair
from cluster.store.table import manifest
from schemas.errors import ScopefuseError
from schemas.settings.root import Settings
from tests.jobs.support import notes
from tests.support import memory, refusal


@pytest.fixture
def scopes(bench):
    """One in each of the two shards."""
    by_shard = {bench.api.engine.store.shard_of(f"s{n}").name: f"s{n}" for n in range(20)}
    for scope in by_shard.values():
        bench.api.batch(scope, memory("a", "apples"))
    return [by_shard[name] for name in sorted(by_shard)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda good: good[:-30],
        lambda good: b"\xff" * (len(good) - 16) + good[-16:],
        lambda good: good[:-200] + b"\xff" * 184 + good[-16:],
    ],
    ids=["empty", "cut", "garbled", "rotten"],
)
def test_the_last_good_version_is_served_read_only_until_compact(bench, scopes, damage):
    hurt, sound = scopes
    shard = bench.api.engine.store.shards()[0]
    version = shard.latest().version
    good = Path(shard.storage.uri, manifest(version)).read_bytes()
    Path(shard.storage.uri, manifest(version + 1)).write_bytes(damage(good))

    apis = bench.api, bench.server()
    for api in apis:
        response = api.try_search(hurt, "apples")
        assert (len(response.json()["results"]), response.headers["X-Scopefuse-Degraded"]) == (
            1,
            "damaged-shard",
        )
        refused = api.try_batch(hurt, memory("b", "apples"))
        assert (refusal(refused)[:2], "compact" in refused.text) == ((503, "store_unavailable"), True)
        api.batch(sound, memory("b", "apples"))
    (upkeep := Upkeep(Store(bench.settings["data"]), Settings(**bench.settings))).run_round()
    assert upkeep.figures()["failing_tables"] == 1
    assert list(bench.command("status")["problems"]) == ["shard-0000"]

    assert bench.try_command("export", "--all", "--out", bench.folder / "all").exit_code == 1

    assert bench.command("compact")["damaged_versions_removed"] == 1
    for number, api in enumerate(apis):
        api.batch(hurt, memory(f"later{number}", "apples"))
    assert [api.ids(hurt, "apples") for api in apis] == [["a", "later0", "later1"]] * 2
    assert bench.command("status")["problems"] == {}


@pytest.mark.parametrize("lost", ["", "data"])
def test_a_lost_shard_fails_only_its_own_scopes(bench, scopes, lost):
    hurt, sound = scopes
    shutil.rmtree(bench.folder / "store/shard-0000.lance" / lost)
    api = bench.server()
    for response in (api.try_search(hurt, "apples"), api.try_batch(hurt, memory("b", "text"))):
        assert (refusal(response)[:2], str(bench.folder) in response.text) == (
            (503, "store_unavailable"),
            False,
        )
    assert (api.ids(sound, "apples"), api.batch(sound, memory("b", "text"))) == (["a"], [1])
    assert list(bench.command("status")["problems"]) == ["shard-0000"]
    result = bench.try_command("retokenize", "--analyzer", "plain")
    assert (result.exit_code, result.stderr.count("shard 'shard-0000'"), bench.record(sound).analyzer) == (
        1,
        1,
        "plain-1",
    )
    assert bench.try_command("export", "--all", "--out", bench.folder / "all").exit_code == 1
    assert (bench.folder / "all").exists()


def test_upkeep_brings_many_small_writes_down_to_one_file_and_then_rests(anywhere):
    bench = anywhere
    upkeep = Upkeep(store := Store(bench.settings["data"]), Settings(**bench.settings))
    for number in range(40):
        bench.api.batch("s", *notes(1, number))
        if number % 18 == 0:
            upkeep.run_round()
    before, storage = bench.answers("s"), store.shard_of("s").storage
    assert len(store.shard_of("s").latest().fragment_ids()) == 4
    for _ in range(4):
        upkeep.run_round()
    assert (
        len(files := storage.listing("data")),
        sum(name.endswith("manifest") for name in storage.listing("_versions")),
    ) == (1, 1)
    upkeep.run_round()
    assert storage.listing("data") == files
    assert bench.answers("s") == bench.answers("s", bench.server()) == before


def test_a_whole_manifest_that_lance_fails_to_open_is_not_given_up(bench, scopes, monkeypatch):
    def throttled(*_, **__):
        raise OSError("503 Slow Down")

    files = bench.files()
    monkeypatch.setattr("lance.LanceDataset.__init__", throttled)
    with pytest.raises(ScopefuseError, match="cannot be reached"):
        repair(bench.api.engine.store.table("shard-0000"))
    assert bench.files() == files


def test_a_lost_shard_comes_back_from_an_export_and_the_others_stay_as_they_are(bench, scopes):
    bench.command("export", "--all", "--out", bench.folder / "all")
    bench.api.batch(scopes[1], memory("later", "apples"))
    shutil.rmtree(bench.folder / "store/shard-0000.lance")
    assert bench.command("restore", bench.folder / "all")["scopes"] == 1
    assert [bench.server().ids(scope, "apples") for scope in scopes] == [["a"], ["a", "later"]]


def test_a_server_that_read_a_commit_before_it_was_given_up_serves_and_writes_nothing_on_it(bench, scopes):
    hurt, _ = scopes
    bench.api.batch(hurt, memory("lost", "apples"))
    assert bench.api.ids(hurt, "apples") == ["a", "lost"]
    shard = bench.api.engine.store.shards()[0]
    Path(shard.storage.uri, manifest(shard.latest().version)).write_bytes(b"")
    repair(Store(bench.settings["data"]).shards()[0])
    bench.server().batch(hurt, memory("later", "apples"))
    for response in (bench.api.try_search(hurt, "apples"), bench.api.try_batch(hurt, memory("b", "apples"))):
        assert (response.status_code, "restart" in response.text) == (500, True)
    assert bench.server().ids(hurt, "apples") == ["a", "later"]


@pytest.mark.parametrize("versions_ahead", [0, 1])
def test_a_server_that_slept_through_a_restore_does_not_take_the_new_shard_for_the_old(
    bench, scopes, monkeypatch, versions_ahead
):
    for trust in ("PROBE", "SAME_NUMBER"):
        monkeypatch.setattr(f"cluster.store.table.{trust}_TRUST_SECONDS", 0)
    hurt, _ = scopes
    bench.command("export", "--all", "--out", bench.folder / "all")
    for number in range(2):
        bench.api.batch(hurt, memory(f"lost{number}", "apples"))
    version = bench.api.engine.store.shards()[0].latest().version
    shutil.rmtree(bench.folder / "store/shard-0000.lance")
    bench.command("restore", bench.folder / "all")
    api = bench.server()
    while (now := api.engine.store.shards()[0].latest().version) < version + versions_ahead:
        api.batch(hurt, memory(f"later{now}", "apples"))
    assert "restart" in bench.api.try_search(hurt, "apples").text
