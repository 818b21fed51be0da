"""Plain `lancedb`, used as docs/storage.md shows, opens every table of a store."""

import json
import shutil
from pathlib import Path

import lancedb

from tests.jobs.support import Bench, notes
from tests.support import artifact_path, ok

FORMAT_1 = Path(__file__).parents[2] / "format_1/store"
KINDS = {"store", "shard", "scope", "vectors", "keys", "analyzers", "jobs", "queries"}


def rows_by_kind(folder):
    database, rows = lancedb.connect(folder), {}
    names = database.list_tables().tables
    assert sorted(names) == sorted(path.stem for path in folder.glob("*.lance"))
    for name in names:
        rows.setdefault(name.split("-")[0], []).extend(database.open_table(name).to_arrow().to_pylist())
    return rows


def check_vector_search(folder, row):
    (path,) = folder.glob("vectors-*")
    table = lancedb.connect(folder).open_table(path.stem)
    assert [index.index_type for index in table.list_indices()] == ["IvfSq"]
    assert table.search(row["vector"]).limit(1).to_list()[0]["vector"] == row["vector"]


def test_it_reads_a_new_store_with_every_kind_of_table(tmp_path, open_api, mock):
    bench = Bench(tmp_path, open_api, mock, huge_scope_rows=40, query_log={})
    api = bench.api
    api.batch("huge", *notes(50))
    api.batch("small", *notes(3))
    api.http.delete(artifact_path("small", "m2")).raise_for_status()
    key = ok(api.post("keys", admin=True), 201)
    api.http.delete(f"/v1/keys/{key['id']}").raise_for_status()
    search_id = api.try_search("small", "apples").headers["X-Scopefuse-Search-ID"]
    api.post("scopes/small/feedback", search_id=search_id, labels={"m0": 1}).raise_for_status()
    analyzers = {"ours": {"stop_words": ["garden"]}}
    bench.command("retokenize", "--scope", "small", "--analyzer", "ours", analyzers=analyzers)
    bench.command("compact")

    rows = rows_by_kind(tmp_path / "store")

    def texts(kind):
        bodies = (json.loads(row["body"]) for row in rows[kind] if row["entry"] == "artifact")
        return sorted(body["content"]["text"] for body in bodies)

    assert rows.keys() == KINDS | {"tombstones", "revocations"}
    assert rows["store"] == [{"format": 2, "shards": 2}]
    assert texts("shard") == sorted(note["content"]["text"] for note in notes(2))
    assert texts("scope") == sorted(note["content"]["text"] for note in notes(50))
    assert sorted(row["artifact_id"] for row in rows["vectors"]) == sorted(f"m{n}" for n in range(50))
    assert {row["key_id"] for row in rows["keys"]} == {key["id"]}
    assert {json.loads(row["body"])["family"] for row in rows["tombstones"]} == {"atomic-memory"}
    assert {bool(json.loads(row["body"])["revoked_at"]) for row in rows["revocations"]} == {True}
    assert [row["name"] for row in rows["analyzers"]] == ["ours"]
    assert "retokenize" in {json.loads(row["body"])["name"] for row in rows["jobs"]}
    assert {row["search_id"] for row in rows["queries"]} == {search_id}
    check_vector_search(tmp_path / "store", rows["vectors"][7])


def test_it_reads_the_store_of_format_1(tmp_path):
    rows = rows_by_kind(folder := shutil.copytree(FORMAT_1, tmp_path / "store"))
    assert {kind for kind in rows if rows[kind]} == KINDS
    assert {row["scope_id"] for row in rows["scope"]} == {"huge"}
    assert "团队" in {row["scope_id"] for row in rows["shard"]}
    assert len(rows["vectors"]) == 40
    check_vector_search(folder, rows["vectors"][7])
