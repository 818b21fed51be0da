"""A huge scope's tables under other jobs, lost files and power cuts."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cluster.maintenance import purge
from cluster.maintenance.upkeep import Upkeep
from cluster.maintenance.vector_indexing import renew_vector_table
from cluster.store import Store, scope_hash
from cluster.store.folder import Folder
from cluster.store.table import manifest, versions_in
from schemas.errors import ScopefuseError
from schemas.settings.root import Settings
from tests.cluster.maintenance.test_erasure import MARKER, delete, scope_ids
from tests.cluster.maintenance.test_huge_scopes import killed_move, made_huge, move
from tests.jobs.ingest.test_writing import jsonl, rows_of
from tests.jobs.support import notes
from tests.support import memory, refusal, scope_path

OWN = f"scope-{scope_hash('s'):016x}"


@pytest.fixture
def huge(bench, monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)
    made_huge(bench).api.batch("s", *notes(50), memory(MARKER, "apples"))
    bench.api.batch("mate", *notes(5))
    return bench


def lose(bench, table):
    Store(bench.settings["data"]).storage_of(table).delete_all()


def test_dropping_vectors_keeps_the_entries_that_have_no_body(huge):
    huge.api.batch("gone", *notes(1))
    huge.command("erase", "--scope", "gone", "--yes")
    huge.upkeep()
    huge.command("backfill", "--embedding", "new")
    huge.command("compact", "--drop-previous")
    assert scope_ids(huge.server()) == ["mate", "s"]
    assert {"moved", "erasure"} <= {row["entry"] for row in huge.rows()}
    assert "passages" in {row["entry"] for row in huge.rows()}


def test_a_lost_table_stays_an_error_after_a_load(huge):
    huge.upkeep()
    lose(huge, OWN)
    assert huge.try_command("ingest", jsonl(huge.folder / "rows.jsonl", rows_of("s", notes(60)))).exit_code
    assert refusal(huge.server().try_search("s", "apples"))[1] == "store_unavailable"


def test_compact_names_a_lost_table_and_goes_on(huge):
    huge.upkeep()
    lose(huge, OWN)
    huge.api.batch("mate", *notes(1, 5))
    result = huge.try_command("compact")
    assert result.exit_code == 1 and OWN in result.output
    assert len(next(huge.logs()).latest().fragment_ids()) == 1


@pytest.mark.parametrize("lost", [OWN, "shard-0000"])
def test_a_restore_brings_back_a_lost_table_and_erasure_still_leaves_nothing(huge, lost):
    huge.upkeep()
    huge.command("export", "--all", "--out", file := huge.folder / "all.jsonl")
    for start in range(50, 70, 4):
        huge.api.batch("s", *notes(4, start))
    huge.upkeep()
    lose(huge, lost)
    huge.command("restore", file)
    api = huge.server()
    assert scope_ids(api) == ["mate", "s"]
    assert ("m69" in api.ids("s", "number69")) == (lost != OWN)
    delete(api, "s", MARKER)
    huge.upkeep()
    assert huge.traces_of(MARKER) == set()


@pytest.mark.parametrize("during", ["the creation", "the copy"])
def test_a_move_that_a_power_cut_has_torn_is_taken_up(huge, failpoints, during):
    store, expected = Store(huge.settings["data"]), huge.answers("s")
    if during == "the copy":
        killed_move(huge, failpoints, "s")
    else:
        store.create_dedicated(store.shard_of("s").dedicated(scope_hash("s")))
    storage = store.storage_of(OWN)
    Path(storage.uri, manifest(versions_in(storage)[-1])).write_bytes(b"")
    huge.command("erase", "--scope", "mate", "--yes")
    huge.upkeep()
    assert huge.record("s").table
    assert huge.answers("s", huge.server()) == expected


def test_a_write_to_the_new_table_waits_until_the_move_is_on_disk(huge, monkeypatch):
    move(huge)
    huge.api.ids("s", "apples")  # which tells the server of the move
    synced, sync = [], Folder.sync

    def note_and_sync(folder, names):
        synced.extend(f"{folder.uri}/{name}" for name in names)
        sync(folder, names)

    monkeypatch.setattr(Folder, "sync", note_and_sync)
    huge.api.batch("s", memory("later", "pears"))
    assert [name for name in synced if "shard-0000.lance/_versions" in name]


def test_erase_follows_a_scope_that_moves_before_its_purge(huge, failpoints):
    failpoints.once("purge.before_start", lambda: move(huge))
    huge.command("erase", "--scope", "s", "--yes")
    assert huge.traces_of(MARKER) == set()


@pytest.mark.parametrize("has_files", [False, True])
def test_a_vector_table_that_a_purge_has_overtaken_is_removed_by_its_writer(huge, failpoints, has_files):
    def overtake():
        delete(huge.api, "s", MARKER)
        huge.upkeep()

    move(huge)
    if has_files:
        failpoints.once("vector_table.before_index", overtake)
    else:  # but it has read the rows
        failpoints.once("vector_table.before_write", lambda: failpoints.once("log.after_take", overtake))
    renew_vector_table(Store(huge.settings["data"]), "s", 40)
    assert huge.traces_of(MARKER) == set()


def test_a_vector_table_that_fails_is_an_error_and_leaves_no_files(huge, failpoints):
    move(huge)
    failpoints.fail("vector_table.before_index", OSError("no space left"))
    with pytest.raises(ScopefuseError):
        renew_vector_table(Store(huge.settings["data"]), "s", 40)
    assert huge.tables("vectors-") == []


def test_status_names_a_lost_vector_table(huge):
    huge.upkeep()
    lose(huge, name := huge.record("s").table["name"])
    assert name in huge.try_command("status", "--json").stdout


def test_its_damaged_newest_version_is_served_around_and_repaired(huge):
    huge.upkeep()
    expected = huge.answers("s")
    huge.api.batch("s", memory("torn", "apples running"))
    storage = Store(huge.settings["data"]).storage_of(OWN)
    Path(storage.uri, manifest(versions_in(storage)[-1])).write_bytes(b"")
    api = huge.server()
    assert huge.answers("s", api) == [(results, "damaged-shard") for results, _ in expected]
    assert OWN in huge.command("status")["problems"]
    assert huge.command("compact")["damaged_versions_removed"] == 1
    api.batch("mate", memory("later", "pears"))
    assert huge.answers("s", huge.server()) == expected


def vector_files(bench, folder):
    return list(
        Path(Store(bench.settings["data"]).storage_of(bench.record("s").table["name"]).uri, folder).rglob(
            "*.*"
        )
    )


@pytest.mark.parametrize("folder", ["data", "_indices", "_versions"])
def test_status_names_a_garbled_vector_table_and_compact_rebuilds_it(huge, folder):
    huge.upkeep()
    expected, name = huge.answers("s"), huge.record("s").table["name"]
    for file in vector_files(huge, folder):
        file.write_bytes(b"")
    api = huge.server()
    assert refusal(api.try_search("s", "apples", mode="vector"))[1] == "store_unavailable"
    assert list(huge.command("status")["problems"]) == [name]
    huge.command("compact")
    assert (huge.answers("s", api), huge.command("status")["problems"]) == (expected, {})
    assert name not in huge.tables("vectors-")


def test_a_resting_upkeep_rebuilds_a_vector_table_that_rots_or_is_lost(huge):
    upkeep = Upkeep(Store(huge.settings["data"]), Settings(**huge.settings))

    def table_after_upkeep():
        for _ in range(3):
            upkeep.run_slow_round()
        return huge.record("s").table["name"]

    sound, expected = table_after_upkeep(), huge.answers("s")
    assert table_after_upkeep() == sound
    [file] = vector_files(huge, "data")
    good = file.read_bytes()
    middle = len(good) // 2
    file.write_bytes(good[:middle] + b"\x7f" * 64 + good[middle + 64 :])
    rebuilt = table_after_upkeep()
    assert rebuilt != sound
    lose(huge, rebuilt)
    assert [table_after_upkeep()] == huge.tables("vectors-") != [rebuilt]
    assert huge.answers("s", huge.server()) == expected


def test_a_search_under_way_keeps_its_results_when_its_index_takes_a_newer_table(huge, mock):
    huge.upkeep()
    before = huge.api.ids("s", "apples running", mode="vector")
    held, released = threading.Event(), threading.Event()

    def hold_the_first(body, usual):
        if not held.is_set():
            held.set()
            released.wait(60)

    mock.faults.service = hold_the_first
    with ThreadPoolExecutor(1) as thread:
        under_way = thread.submit(huge.api.ids, "s", "apples running", mode="vector")
        assert held.wait(60)
        huge.api.batch("s", *notes(15, 50))
        huge.upkeep()
        huge.api.ids("s", "pears", mode="vector")
        released.set()
        assert under_way.result() == before != []


@pytest.mark.parametrize("warms", [False, True])
def test_a_load_whose_vector_table_is_removed_starts_again(huge, failpoints, warms):
    huge.upkeep()

    def overtaken():
        delete(huge.api, "s", "m1")
        huge.upkeep()

    api = huge.server()
    failpoints.once("vector_table.before_open", overtaken)
    if warms:
        api.http.post(f"{scope_path('s')}/warm").raise_for_status()
    assert len(api.ids("s", "apples", mode="vector")) == 10
