import time

import pyarrow as pa
import pytest

from cluster.maintenance import purge
from cluster.maintenance.upkeep import Upkeep
from cluster.store import Store
from cluster.tables import query_log
from jobs.backfill import Embedding, backfill
from jobs.compact import compact
from jobs.erase import erase
from jobs.ingest.load import ingest
from jobs.ingest.rows import RowFormat
from schemas.settings.root import Settings
from schemas.storage import tables
from tests.failpoints import Killed
from tests.jobs.ingest.test_writing import jsonl, rows_of
from tests.jobs.support import notes, once
from tests.support import artifact_path, memory, ok, refusal, scope_path

MARKER = "zq7xmarker"


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)


def delete(api, scope, artifact_id=None):
    response = api.http.delete(artifact_path(scope, artifact_id) if artifact_id else scope_path(scope))
    assert response.status_code == 204, response.text


def upkeep(bench):
    Upkeep(Store(bench.settings["data"]), Settings(**bench.settings)).run_round()


def scope_ids(api):
    return [scope["scope_id"] for scope in ok(api.http.get("/v1/scopes"))["items"]]


def test_an_erased_scope_leaves_no_byte_and_its_shard_mates_as_they_were(anywhere):
    bench, scope = anywhere, f"tenant-{MARKER}"
    api = bench.server(query_log=True)
    shard = api.engine.store.shard_of(scope)
    mate = next(f"mate{n}" for n in range(99) if api.engine.store.shard_of(f"mate{n}") is shard)
    for start in (0, 600):
        api.batch(scope, *(memory(f"m{n}", f"{MARKER} {n}") for n in range(start, start + 600)))
        api.batch(mate, *notes(20, start))
    api.batch(scope, memory("m0", f"{MARKER} revised", tags=[MARKER]))
    bench.command("retokenize", "--analyzer", "plain")
    search_id = api.try_search(scope, MARKER).headers["X-Scopefuse-Search-ID"]
    api.search(mate, "apples")
    api.http.post(f"{scope_path(scope)}/feedback", json={"search_id": search_id, "labels": {MARKER: 1}})
    key = ok(api.post("keys", scopes=[scope, mate]), 201)
    last = max(row["seq"] for row in bench.rows() if row["scope_id"] == scope)
    # What a writer leaves that was killed before its commit.
    stray = {
        "scope_id": scope,
        "seq": last + 1,
        "entry": "artifact",
        "family": "x",
        "artifact_id": "x",
        "body": MARKER,
    }
    shard._upload(pa.Table.from_pylist([stray], tables.SHARD), shard.latest())
    before, traces = bench.answers(mate), bench.traces_of(MARKER)
    assert {name for name, _ in traces} == {f"{shard.name}.lance", "queries.lance", "keys.lance"}
    assert {type(where) for _, where in traces} == {str, int}

    assert bench.try_command("erase", "--scope", scope).exit_code == 2
    bench.command("erase", "--scope", scope, "--yes")
    assert bench.traces_of(MARKER) == set()
    assert bench.answers(mate) == bench.answers(mate, bench.server()) == before
    assert refusal(api.try_search(scope, MARKER))[1] == "scope_not_found"
    assert [(own["id"], own["scopes"]) for own in ok(api.http.get("/v1/keys"))["items"]] == [
        (key["id"], [mate])
    ]
    assert api.engine.store.queries.latest().count_rows() == 1


@pytest.mark.parametrize(
    "purged", [False, True], ids=["at-once", "by-a-replica-that-slept-through-the-purge"]
)
@pytest.mark.parametrize("what", ["artifact", "scope"])
def test_what_is_made_again_inherits_nothing(bench, what, purged):
    sleeper = bench.server()
    for text in ("one", "two", "three"):
        bench.api.batch(
            "s",
            *notes(12),
            memory("x", f"apples {MARKER} {text}", tags=["t"], context={"thread": "t0", "position": 1}),
        )
    bench.answers("s", sleeper)
    cursor = ok(sleeper.http.get("/v1/scopes/s/artifacts/atomic-memory", params={"limit": 1}))["next_cursor"]
    assert scope_ids(sleeper) == ["s"]

    delete(bench.api, "s", "x" if what == "artifact" else None)
    assert refusal(bench.api.read("s", "x"))[1] == f"{what}_not_found"
    assert bench.command("status")["erasures"]["pending"] == 1
    if purged:
        upkeep(bench)
        assert (bench.command("status")["erasures"]["pending"], bench.traces_of(MARKER)) == (0, set())
    assert scope_ids(sleeper) == (["s"] if what == "artifact" else [])

    for scope in ("s", "fresh"):
        bench.api.batch(
            scope, *notes(12), memory("x", "apples anew", context={"thread": "t1", "position": 1})
        )
    for api in (bench.api, sleeper, bench.server()):
        assert bench.answers("s", api) == bench.answers("fresh")
        assert api.ids("s", MARKER) == []
        (revision,) = ok(api.http.get(artifact_path("s", "x") + "/revisions"))["items"]
        assert (revision["revision"] > 3, api.search("s", "anew")[0]["lineage"]["tags"]) == (True, [])
    resumed = sleeper.http.get("/v1/scopes/s/artifacts/atomic-memory", params={"cursor": cursor})
    assert resumed.status_code == (200 if what == "artifact" else 400)


@pytest.mark.parametrize("what", ["artifact", "scope"])
def test_searches_that_a_fast_clock_logged_are_erased_too(bench, monkeypatch, what):
    api = bench.server(query_log=True)
    api.batch("s", memory(MARKER, "apples"))
    monkeypatch.setattr(query_log, "clock", lambda: int((time.time() + 600) * 1e6))
    search_id = api.try_search("s", "apples").headers["X-Scopefuse-Search-ID"]
    api.http.post(f"{scope_path('s')}/feedback", json={"search_id": search_id, "labels": {MARKER: 1}})
    delete(api, "s", MARKER if what == "artifact" else None)
    api.batch("s", memory("other", "pears"))
    api.search("s", "pears")
    api.http.portal.call(api.engine.query_log.flush)
    upkeep(bench)
    assert (bench.traces_of(MARKER), api.engine.store.queries.latest().count_rows()) == (set(), 1)


def test_erasure_wins_over_a_replays_pin_and_takes_the_searches_that_returned_it(bench):
    api = bench.server(query_log=True)
    for scope in ("s", "gone"):
        api.batch(scope, memory(MARKER, "apples"), memory("other", "apples pears"))
        api.search(scope, "apples")
    api.search("s", "pears")
    api.http.portal.call(api.engine.query_log.flush)
    delete(api, "s", MARKER)
    delete(api, "gone")
    api.batch("s", memory(MARKER, "apples"))
    done = bench.command("replay", "--out", bench.folder / "out")
    assert (done["queries"], done["skipped"]) == (2, 1)
    assert MARKER not in (bench.folder / "out/@default.trec").read_text()
    delete(api, "s", MARKER)
    bench.command("compact")
    assert (bench.traces_of(MARKER), api.engine.store.queries.latest().count_rows()) == (set(), 1)


@pytest.mark.parametrize("purged", [False, True])
@pytest.mark.parametrize("what", ["artifact", "scope"])
def test_no_job_writes_an_erased_row_back(bench, monkeypatch, failpoints, what, purged):
    monkeypatch.setattr(Embedding, "task_sizes", (5, 5))
    bench.api.batch("s", memory(f"a-{MARKER}", "text"), *notes(12), memory(f"z-{MARKER}", "text"))

    def erase_meanwhile():
        for artifact_id in (f"a-{MARKER}", f"z-{MARKER}") if what == "artifact" else [None]:
            delete(bench.api, "s", artifact_id)
        if purged:
            upkeep(bench)

    failpoints.once("reindex.before_make", erase_meanwhile)
    assert bench.job(backfill, "new", True, ())["failed"] == 0
    upkeep(bench)
    assert bench.traces_of(MARKER) == set()
    assert scope_ids(bench.api) == [] if what == "scope" else bench.record("s").model_name == "new"


def test_a_write_that_an_erasure_overtakes_does_not_bring_back_the_scopes_model(bench, failpoints):
    bench.api.batch("s", *notes(3))
    bench.job(backfill, "new", True, ())
    other = bench.server()
    failpoints.once("write.before_draft", lambda: delete(other, "s"))
    bench.server().batch("s", memory("late", "pears"))
    assert (bench.record("s").model_name, other.ids("s", "pears", mode="vector")) == ("old", ["late"])


def test_a_load_that_an_erasure_overtakes_takes_nothing_from_the_erased_heads(bench, monkeypatch):
    monkeypatch.setattr("jobs.ingest.writing.EMBEDDING_TASK_SIZES", (5, 5))
    bench.api.batch("s", *(note | {"metadata": {"secret": MARKER}} for note in notes(15)))
    file = jsonl(bench.folder / "rows.jsonl", [row | {"text": "changed"} for row in rows_of("s", notes(15))])
    bench.job(ingest, [file], RowFormat(), meanwhile=once(lambda: delete(bench.api, "s")))
    upkeep(bench)
    assert (len(bench.api.ids("s", "changed", limit=20)), bench.traces_of(MARKER)) == (10, set())


@pytest.mark.parametrize("step", ["after_rewrite", "after_history", "after_pseudonyms"])
def test_an_erase_that_was_killed_can_be_run_again(bench, failpoints, step):
    bench.api.batch(MARKER, memory("a", MARKER))
    failpoints.fail(f"purge.{step}")
    with pytest.raises(Killed):
        bench.job(erase, [MARKER])
    assert bench.traces_of(MARKER)
    bench.job(erase, [MARKER])
    assert bench.traces_of(MARKER) == set()
    assert bench.try_command("erase", "--scope", "never", "--yes").exit_code == 2


@pytest.mark.parametrize("crashed", ["a write", "another erasure"])
def test_the_file_of_a_crashed_commit_goes_when_an_erasure_takes_its_number(bench, failpoints, crashed):
    bench.api.batch(MARKER, memory("a", "apples"))
    failpoints.fail("commit.after_upload", RuntimeError)
    if crashed == "a write":
        assert bench.api.try_batch(MARKER, memory("b", "pears")).status_code == 500
    else:
        assert bench.api.http.delete(artifact_path(MARKER, "a")).status_code == 500
    bench.job(erase, [MARKER])
    assert bench.traces_of(MARKER) == set()


@pytest.mark.parametrize("then", ["erase", "compact", "upkeep"])
@pytest.mark.parametrize("crashed", ["the erasure", "a merge"])
def test_no_file_of_a_crashed_commit_outlives_a_purge_that_was_killed_in_its_last_step(
    bench, failpoints, crashed, then
):
    bench.api.batch(MARKER, memory("a", "apples"))
    if crashed == "a merge":
        delete(bench.api, MARKER)
        failpoints.fail("commit.after_upload")
        with pytest.raises(Killed):
            purge.purge(
                store := Store(bench.settings["data"]), store.log_tables(), Settings(**bench.settings)
            )
    else:
        failpoints.fail("commit.after_upload", RuntimeError)
        assert bench.api.http.delete(scope_path(MARKER)).status_code == 500
    failpoints.fail("purge.after_pseudonyms")
    with pytest.raises(Killed):
        bench.job(erase, [MARKER])
    assert bench.traces_of(MARKER)

    if then == "upkeep":
        bench.upkeep()
    else:
        bench.job(*((erase, [MARKER]) if then == "erase" else (compact, (), ())))
    assert bench.traces_of(MARKER) == set()


def test_a_full_scope_takes_changes_but_no_new_record_until_one_is_erased(bench):
    api = bench.server(limits={"scope_records": 2})
    api.batch("s", *notes(2))
    assert refusal(api.try_batch("s", memory("m0", "changed"), memory("new", "text")))[:2] == (
        413,
        "scope_full",
    )
    assert api.batch("s", memory("m0", "changed")) == [2]
    delete(api, "s", "m1")
    assert api.batch("s", memory("new", "text")) == [1]
