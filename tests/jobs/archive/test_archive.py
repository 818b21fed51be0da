import json

import pytest

from retrieval.analysis import versions
from tests.jobs.support import notes
from tests.support import artifact_path, memory, ok, skill, topic

OWN_WORDS = {"analyzers": {"ours": {"stop_words": ["running"]}}}


def fill(bench):
    api = bench.api
    for scope in ("a", "数据 'b'", "gone"):
        api.batch(scope, *notes(30), topic("t", "apples"), skill("k", "apples"), memory("erased", "secret"))
        api.batch(
            scope, memory("m1", "apples revised", tags=["x"], metadata={"n": 1}, layers={"l0": "ledger"})
        )
        api.batch(scope, *notes(2, 50), embed=False)
        ok(api.try_forget(scope, "m2"))
        api.http.delete(artifact_path(scope, "erased"))
    api.http.delete("/v1/scopes/gone")
    ok(api.http.put("/v1/scopes/a/settings", json={"profile": "contextual"}))
    bench.command("retokenize", "--analyzer", "ours", "--scope", "a", **OWN_WORDS)
    bench.command("backfill", "--embedding", "new", "--scope", "a")
    return bench.folder / "export.jsonl"


def everything(bench, api):
    paths = [
        "",
        "/settings",
        "/artifacts/skill",
        *(f"/artifacts/atomic-memory/m1{end}" for end in ("/revisions", "/revisions/1", "/tags")),
        "/artifacts/atomic-memory/m2/state",
    ]
    return [
        (
            bench.answers(scope, api),
            api.search(scope, "revised"),
            [ok(api.http.get(f"/v1/scopes/{scope}{path}")) for path in paths],
        )
        for scope in ("a", "数据 'b'")
    ]


def test_a_restored_store_with_other_shards_answers_alike(anywhere, monkeypatch):
    bench = anywhere
    file = fill(bench)
    token = ok(bench.api.post("keys", scopes=["a"]), 201)["token"]
    assert bench.command("export", "--all", "--out", file)["scopes"] == 2
    assert not any(word in file.read_text() for word in ("secret", "gone", token))
    expected = everything(bench, bench.api)

    there = {"data": bench.settings["data"] + "-again", "shards": 5}
    assert bench.command("restore", file, **there)["scopes"] == 2
    monkeypatch.setattr(versions, "_known", {v: versions._known[v] for v in versions.RELEASED})
    restored = bench.server(**there)
    assert everything(bench, restored) == expected
    assert restored.batch("a", memory("m1", "later")) == [3]
    assert bench.command("restore", file, **there)["scopes_already_there"] == 2
    assert bench.command("backfill", "--embedding", "old", "--scope", "a", **there)["records"] == 3
    guarded = bench.server(**there, auth=True)
    assert guarded.http.get("/v1/scopes/a", headers={"Authorization": f"Bearer {token}"}).status_code == 200


@pytest.mark.parametrize("purged", [False, True])
def test_an_erased_scope_can_be_restored_under_a_running_server(bench, purged):
    file = fill(bench)
    bench.command("export", "--scope", "a", "--out", file)
    expected = everything(bench, bench.api)
    bench.api.batch("a", memory("later", "apples running"))
    bench.answers("a")
    bench.command("erase", "--scope", "a", "--yes") if purged else bench.api.http.delete("/v1/scopes/a")
    assert bench.command("restore", file, "--including-erased")["scopes"] == 1
    assert everything(bench, bench.api) == expected
    bench.command("compact")
    assert everything(bench, bench.server()) == expected


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: lines[:-1], "cut short"),
        (lambda lines: lines[:3] + lines[4:], "the file has changed"),
        (lambda lines: [*lines[:2], "{\n", *lines[2:]], "line 3: "),
        (lambda lines: [json.dumps(json.loads(lines[0]) | {"version": 3}) + "\n"], "not the header"),
        (lambda lines: lines * 2, "out of place"),
    ],
)
def test_a_damaged_export_is_refused_before_a_store_exists(bench, damage, cause):
    bench.api.batch("s", *notes(5))
    bench.command("export", "--all", "--out", file := bench.folder / "export.jsonl")
    file.write_text("".join(damage(file.read_text().splitlines(keepends=True))))
    result = bench.try_command("restore", file, "--data", bench.folder / "new")
    assert (result.exit_code, cause in result.stderr, (bench.folder / "new").exists()) == (2, True, False), (
        result.stderr
    )


def test_neither_a_file_nor_another_scope_is_overwritten(bench):
    for scope in ("s", "t"):
        bench.api.batch(scope, *notes(1))
    bench.command("export", "--all", "--out", file := bench.folder / "export.jsonl")
    assert "must be a new file" in bench.try_command("export", "--all", "--out", file).stderr
    other = bench.server(data=str(bench.folder / "other"))
    other.batch("t", *notes(1))
    assert "another scope 't'" in bench.try_command("restore", file, "--data", bench.folder / "other").stderr
    assert other.try_search("s", "apples").status_code == 404
