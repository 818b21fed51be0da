"""An id that is made again after an erasure fits no precondition that its earlier artifact gave out."""

import pytest

from cluster.maintenance import purge
from tests.cluster.maintenance.test_tombstones import delete, export
from tests.jobs.ingest.test_writing import jsonl
from tests.support import artifact_path, memory, ok, refusal, scope_path, skill

PATH = artifact_path("s", "x")


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)


def etags(api):
    return {PATH + end: api.http.get(PATH + end).headers["ETag"] for end in ("", "/tags", "/state")}


def generation(api):
    (listed,) = ok(api.post("skill/library", scope_id="s", include_deprecated=True))["skills"]
    return listed["governance"]["governance_generation"]


@pytest.mark.parametrize(
    "how", ["batch", "batch-after-a-purge-and-a-restart", "ingest", "in-a-restored-store"]
)
@pytest.mark.parametrize("what", ["artifact", "scope"])
def test_no_stale_precondition_holds(bench, what, how):
    api, stale = bench.api, []
    for text in ("one", "two"):
        api.batch("s", memory("x", text), skill("k"))
        stale += etags(api).items()
    ok(api.try_govern("s", "k", "deprecated"))
    for path in (PATH, artifact_path("s", "k", "skill")) if what == "artifact" else [scope_path("s")]:
        assert api.http.delete(path).status_code == 204

    if how == "batch-after-a-purge-and-a-restart":
        bench.command("compact")
        api = bench.server()
    elif how == "in-a-restored-store":
        bench.command(
            "restore", export(bench), **(there := {"data": str(bench.folder / "there"), "shards": 3})
        )
        api = bench.server(**there)
    elif how == "ingest":
        bench.command(
            "ingest", jsonl(bench.folder / "rows.jsonl", [{"scope": "s", "id": "x", "text": "anew"}])
        )
    revision, _ = api.batch("s", memory("x", "anew"), skill("k"))

    assert revision == 3 if what == "artifact" else revision > 2
    for path, etag in stale:
        assert api.http.get(path, headers={"If-None-Match": etag}).status_code == 200
        if not path.endswith("/state"):
            body = (
                {"tags": ["lost"]} if path.endswith("/tags") else {"content": memory("x", "lost")["content"]}
            )
            assert api.put(path, etag, **body).status_code == 412
    assert [api.try_forget("s", "x", number).status_code for number in (1, 2)] == [409, 409]
    assert [api.try_govern("s", "k", "retired", number).status_code for number in (0, 1)] == [409, 409]

    fresh = etags(api)
    assert fresh[PATH] == f'"revision:{revision}"'
    tagged = api.put(f"{PATH}/tags", fresh[f"{PATH}/tags"], tags=["kept"])
    assert tagged.headers["ETag"] == etags(api)[f"{PATH}/tags"]
    assert ok(api.put(PATH, fresh[PATH], content=memory("x", "next")["content"]))["revision"] == revision + 1
    ok(api.try_govern("s", "k", "deprecated", generation(api)))


def test_other_ids_start_at_one(bench):
    api = bench.api
    api.batch("s", memory("x", "one"))
    delete(api, "s", "x")
    assert api.batch("s", memory("y", "one")) == [1]
    delete(api, "s")
    api.batch("s", memory("z", "one"))
    (record,) = ok(api.post("memory/remember", scope_id="s", kind="note", text="one"))["records"]
    assert record["artifact"]["revision"] == 1
    assert api.batch("s", memory(record["artifact"]["artifact_id"], "two")) == [2]


@pytest.mark.parametrize("what", ["artifact", "scope"])
def test_what_an_older_export_brings_back_skips_the_numbers_that_were_erased(bench, what):
    api = bench.api
    api.batch("s", memory("x", "one"))
    file = export(bench)
    api.batch("s", memory("x", "two"))
    delete(api, "s", "x" if what == "artifact" else None)
    bench.command("restore", file, "--including-erased")
    (revision,) = api.batch("s", memory("x", "three"))
    assert revision > 2
    assert [[own["revision"] for own in page] for page in api.pages(f"{PATH}/revisions", limit=1)] == [
        [revision],
        [1],
    ]


def test_an_erased_id_costs_its_catalog_little_and_is_counted(bench):
    bench.api.batch("s", *(memory(f"{'long' * 30}{number}", "text") for number in range(5)), embed=False)
    for number in range(5):
        delete(bench.api, "s", f"{'long' * 30}{number}")
    engine = bench.api.engine
    catalog = bench.api.http.portal.call(engine.catalogs.existing, "s")
    assert 0 < catalog.floors.nbytes <= min(engine.catalogs.cache.nbytes, 5 * 200)


def test_a_retired_skill_takes_no_revision_from_a_batch_or_a_load(bench):
    api = bench.api
    api.batch("s", skill("k", "first"))
    ok(api.try_govern("s", "k", "retired"))
    refused = api.try_batch("s", skill("other"), skill("k", "second"))
    assert (refusal(refused), api.read("s", "other", "skill").status_code) == (
        (422, "invalid_lifecycle", "artifacts.1"),
        404,
    )
    assert api.batch("s", skill("k", "first")) == [1]

    rows = [{"scope": "s", "id": id_, **skill(id_, "second")["content"]} for id_ in ("k", "other")]
    result = bench.try_command("ingest", jsonl(bench.folder / "rows.jsonl", rows), "--family", "skill")
    assert (result.exit_code, "'k' is retired" in result.stderr) == (1, True)
    assert [ok(api.read("s", id_, "skill"))["content"]["description"] for id_ in ("k", "other")] == [
        "first",
        "second",
    ]
