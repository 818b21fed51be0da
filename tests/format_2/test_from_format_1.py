"""What the last release of format 1 stored, through the memory routes."""

import json
import shutil
from collections import defaultdict
from contextlib import closing

import pytest

from cluster.search import fetching, memory_response
from cluster.store import Store
from jobs import cutting
from tests.format_1 import test_format_1
from tests.format_2.test_format_2 import HERE, LONG
from tests.jobs.runtime.shared_cluster import SharedCluster, finished
from tests.jobs.support import Bench
from tests.support import ok

EXPORT = HERE / "export-of-format-1.jsonl"


@pytest.fixture(params=[1000, 2], ids=["small", "huge"])
def huge_rows(request):
    return request.param


@pytest.fixture
def restored(bench, huge_rows):
    bench.settings["huge_scope_rows"] = huge_rows
    bench.command("restore", EXPORT)
    return bench.server()


@pytest.fixture
def written():
    """When each revision of the export's memories was."""
    times = defaultdict(dict)
    for line in map(json.loads, EXPORT.read_text("utf-8").splitlines()):
        if line["type"] == "artifact":
            times[line["record"]["artifact_id"]][line["record"]["revision"]] = line["record"]["created_at"]
    return times


def times_in(api, scope="upgraded"):
    return {m["id"]: (m["time"], m["created"], m["updated"]) for m in api.memories(scope)}


def test_the_store_reads_rightly_and_takes_writes(tmp_path, open_api, mock, huge_rows):
    shutil.copytree(test_format_1.HERE / "store", tmp_path / "store")
    bench = Bench(tmp_path, open_api, mock, shards=1, huge_scope_rows=huge_rows)
    api, rows = (
        bench.api,
        [row for row in bench.rows() if (row["scope_id"], row["artifact_id"]) == ("团队", "m0")],
    )
    first, second = (
        json.loads(row["body"])["created_at"] for row in sorted(rows, key=lambda row: row["seq"])
    )
    times = times_in(api, "团队")
    assert (times.keys(), times["m0"]) == ({"m0", "m2", "m3", "full"}, (None, first, second))
    assert (times["full"][0], times["m2"][0]) == ("2025-03-04T09:30:00+08:00", None)
    assert api.listed("团队", where={"created": {"$gt": first}}) == []
    assert api.found("团队", "apples", where={"updated": {"$gt": first}}) == ["m0"]
    assert api.found("团队", "apples", where={"metadata.n": 1, "tags": "fruit"}) == ["full"]
    assert api.listed("huge", where={"thread": "t1"}, order="id") == ["m5", "m6", "m7", "m8", "m9"]
    assert Store(bench.settings["data"])._format == 1

    assert [api.update(scope, {"author": "Bo"}, ids=["m0"]) for scope in ("团队", "huge")] == [1, 1]
    for server in (api, bench.server()):
        assert times_in(server, "团队")["m0"][:2] == (None, first)
        assert server.found("huge", "apples", where={"author": "Bo"}, mode="vector") == ["m0"]
    assert Store(bench.settings["data"])._format == 2


def test_the_export_reads_rightly_and_takes_writes(bench, restored, written):
    given = {"timed": "2025-03-04T09:30:00+08:00", "late": "2024-01-01T00:00:00Z"}
    expected = {
        id_: (given.get(id_), times[1], times[max(times)])
        for id_, times in written.items()
        if id_ != "long-and-forgotten"
    }
    assert times_in(restored) == expected
    assert restored.listed("upgraded", where={"created": written["revised"][1]}, order="id") == [
        "reused",
        "revised",
    ]
    earlier = {"time": {"$lt": "2026-01-01T00:00:00Z"}}
    assert restored.found("upgraded", "apples", where=earlier, mode="text") == ["timed"]

    restored.add("upgraded", {"id": "revised", "text": "plums"}, {"id": "timed", "text": "plums too"})
    (rows := bench.folder / "rows.jsonl").write_text(json.dumps({"id": "reused", "text": "plums again"}))
    bench.command("ingest", rows, "--scope", "upgraded")
    after = times_in(bench.server())
    assert {id_: own[:2] for id_, own in after.items()} == {id_: own[:2] for id_, own in expected.items()}
    assert {id_ for id_ in after if after[id_] != expected[id_]} == {"revised", "timed", "reused"}


def test_a_hit_that_is_revised_during_its_search_keeps_its_times(
    bench, restored, written, failpoints, monkeypatch
):
    failpoints.once("search.before_plan", lambda: other.add("upgraded", {"id": "revised", "text": "plums"}))
    other, fetch = bench.server(), fetching.fetch

    async def fetch_after_catching_up(*arguments):
        await restored.engine.catalogs.existing("upgraded")
        return await fetch(*arguments)

    monkeypatch.setattr(fetching, "fetch", fetch_after_catching_up)
    (hit,) = restored.find("upgraded", "pears", where={"id": "revised"}, mode="text")
    assert (hit["revision"], hit["time"], hit["created"]) == (3, None, written["revised"][1])


def test_an_erased_memory_comes_back_with_all_its_revisions(bench, restored):
    before = restored.memories("upgraded")
    assert restored.delete("upgraded", ids=["revised"]) == 1
    assert bench.command("restore", EXPORT, "--including-erased")["artifacts_brought_back"] == 1
    assert restored.memories("upgraded") == before


def finds_the_tail(api):
    (hit,) = api.find("upgraded", "quinces ripen behind", mode="vector", where={"id": "long"}, fill=True)
    return hit["passage"]["start"] > 0


def test_backfill_cuts_a_long_memory_and_changes_nothing_else(bench, restored, mock):
    restored.update("upgraded", {"author": "Bo"}, ids=["plain"])  # so the scope's record says nothing
    before, order = restored.memories("upgraded", order="id"), restored.listed("upgraded")
    assert not finds_the_tail(restored)
    assert bench.command("backfill", "--no-switch")["cut"] == 0

    done = bench.command("backfill")
    assert (done["cut"], done["records"]) == (1, 1)
    assert restored.memories("upgraded", order="id") == [
        memory | {"revision": 2} if memory["id"] == "long" else memory for memory in before
    ]
    assert (finds_the_tail(restored), restored.listed("upgraded")) == (True, order)
    assert restored.found("upgraded", "orchard", where={"id": "long"}, mode="vector") == ["long"]  # its layer
    (forgotten,) = restored.memories("upgraded", ids=["long-and-forgotten"])
    assert (forgotten["revision"], forgotten["text"]) == (1, LONG)

    files = bench.files()
    mock.requests.clear()
    assert (bench.command("backfill")["cut"], bench.files(), mock.requests) == (0, files, [])


def test_backfill_cuts_a_long_memory_whose_tags_have_changed_since(bench, restored):
    path = "/v1/scopes/upgraded/artifacts/atomic-memory/long/tags"
    ok(restored.put(path, restored.http.get(path).headers["ETag"], tags=["later"]))
    assert (bench.command("backfill")["cut"], finds_the_tail(restored)) == (1, True)


def test_backfill_looks_for_long_memories_only_in_scopes_that_began_in_format_1(bench, restored, monkeypatch):
    looked_at = set()
    monkeypatch.setattr(cutting, "would_change", lambda memory, _: looked_at.add(memory.memory_id))
    restored.add("younger", {"id": "young", "text": LONG})
    bench.command("backfill")
    assert ("long" in looked_at, "young" in looked_at) == (True, False)


def test_a_long_memory_that_the_model_refuses_stays_as_it_is(bench, restored, mock):
    mock.faults.refused_word = "quinces"
    result = bench.try_command("backfill")
    assert (result.exit_code, "id 'long'" in result.stderr) == (1, True)
    assert restored.memories("upgraded", ids=["long"])[0]["revision"] == 1


@pytest.mark.slow
def test_a_worker_cuts_as_the_jobs_own_process_does(bench, restored):
    with closing(SharedCluster(cpus=1)) as cluster:
        done, _ = finished(cluster.job("backfill", "--config", bench.folder / "settings.yaml"))
    assert (done["cut"], done["workers"], finds_the_tail(restored)) == (1, 1, True)


def test_a_long_memory_shows_its_matching_passage_before_it_is_cut(restored, monkeypatch):
    monkeypatch.setattr(memory_response, "LONG_CHARACTERS", len(LONG) - 1)
    (hit,) = restored.find("upgraded", "quinces", mode="text", where={"id": "long"}, max_chars=500)
    assert hit["is_cut"] and hit["text"].startswith("Quinces")
