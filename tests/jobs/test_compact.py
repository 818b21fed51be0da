import os
import shutil
from pathlib import Path

import pytest

from cluster.store import BEGINNING, LostRace, Store, merging
from cluster.store.cleaning import refresh_index
from cluster.store.merging import plan_merges, run_merge
from jobs.compact import compact
from tests.jobs.support import notes
from tests.support import memory, ok


@pytest.fixture
def scattered(bench):
    for number in range(12):
        bench.api.batch(f"s{number % 4}", *notes(3, number), memory("head", f"apples {number}"))
    return bench


def test_it_shrinks_the_store_changes_no_answer_and_then_has_nothing_to_do(scattered, monkeypatch):
    monkeypatch.setattr("cluster.store.cleaning.INDEXED_ROWS", 1)
    bench = scattered
    before, rows = bench.answers("s0"), bench.rows()
    done = bench.command("compact")
    assert (done["fragments_merged"], done["indexes_refreshed"]) == (12, 2)
    for shard in (bench.folder / "store").glob("shard-*"):
        assert [len(list(shard.glob(kind))) for kind in ("data/*", "_versions/*.manifest")] == [1, 1]
    assert sorted(map(str, bench.rows())) == sorted(map(str, rows))
    assert bench.answers("s0") == bench.answers("s0", bench.server()) == before

    files = bench.files()
    bench.command("compact")
    assert bench.files() == files
    assert bench.api.batch("s0", memory("head", "unindexed")) == [4]
    assert bench.server().ids("s0", "unindexed") == ["head"]
    assert bench.command("compact")["indexes_refreshed"] == 1
    assert bench.server().ids("s0", "unindexed") == ["head"]


def test_a_merge_that_a_keeper_overtakes_is_planned_again(scattered, monkeypatch):
    overtaken = set()

    def after_a_keeper(table, merge, tidy):
        if table.name.startswith("shard") and table.name not in overtaken:
            overtaken.add(table.name)
            assert run_merge(table, merge._replace(fragment_ids=merge.fragment_ids[-2:]), tidy)
        return run_merge(table, merge, tidy)

    monkeypatch.setattr("jobs.compact.run_merge", after_a_keeper)
    assert scattered.command("compact")["fragments_merged"] == 12 - len(overtaken) == 10


def test_whatever_it_makes_is_synced_before_the_old_files_go(scattered, monkeypatch):
    monkeypatch.setattr("cluster.store.cleaning.INDEXED_ROWS", 1)
    before, synced = scattered.files(), set()
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: synced.add(Path(f"/proc/self/fd/{descriptor}").readlink())
    )
    scattered.command("compact")
    made = {path for path in scattered.files() - before if path.suffix != ".txn"}
    assert {".lance", ".manifest"} <= {path.suffix for path in made}
    assert made <= synced


def test_a_reader_and_a_writer_that_held_a_removed_version_are_not_misled(scattered):
    log = Store(scattered.settings["data"]).log("s0")
    shard, stale = end = log.table.end()
    rows = stale.to_table()
    scattered.api.batch("s0", memory("later", "text"))
    scattered.job(compact, [], ())
    assert "later" in log.changes(BEGINNING, end=end).rows["artifact_id"].to_pylist()
    with pytest.raises(LostRace):
        shard.append(rows, stale)


def test_of_two_merges_of_the_same_fragments_one_lands(scattered):
    rows = scattered.rows()
    first, second = (Store(scattered.settings["data"]).shards()[0] for _ in range(2))
    (merge,) = plan_merges(first)

    def while_reading(read):
        assert run_merge(second, merge, lambda same: same)
        return read

    assert not run_merge(first, merge, while_reading)
    assert len(scattered.rows()) == len(rows)


def test_an_old_record_that_a_merge_brings_again_does_not_replace_a_newer_one(bench):
    bench.api.batch("s", *notes(1))
    bench.api.batch("s", *notes(1, 1))
    shard = bench.api.engine.store.shard_of("s")
    (merge,) = plan_merges(shard)
    ok(bench.api.http.put("/v1/scopes/s/settings", json={"profile": "contextual"}))
    for _ in range(2):
        assert dict(bench.api.engine.directory.scopes(""))["s"].profile == "contextual"
        run_merge(shard, merge, lambda same: same)


def test_a_merge_holds_a_bounded_number_of_rows(scattered, monkeypatch):
    monkeypatch.setattr(merging, "FRAGMENT_ROWS", 12)
    before = scattered.answers("s1")
    scattered.command("compact")
    shards = Store(scattered.settings["data"]).shards()
    assert (
        5
        < max(fragment.physical_rows for shard in shards for fragment in shard.latest().get_fragments())
        <= 12
    )
    assert scattered.answers("s1", scattered.server()) == before


def test_of_two_that_index_at_once_one_lands(scattered, monkeypatch):
    monkeypatch.setattr("cluster.store.cleaning.INDEXED_ROWS", 1)
    first, second = (Store(scattered.settings["data"]).shards()[0] for _ in range(2))
    stale = first.latest()
    assert refresh_index(second)
    monkeypatch.setattr(first, "latest", lambda: stale)
    assert not refresh_index(first)


def test_a_store_without_the_jobs_tables_gets_them(scattered):
    for name in ("analyzers", "jobs", "queries"):
        shutil.rmtree(scattered.folder / "store" / f"{name}.lance")
    scattered.command("compact")
    assert [job["state"] for job in scattered.command("status")["jobs"]] == ["done"]
