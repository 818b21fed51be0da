"""add, list, search, delete and ingest, each on a store and through a server."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from scopefuse.cli import main
from tests.mock_models import mock_models
from tests.support import on_a_port

URL_ID = "https://wiki.example/差旅 政策"
LONG = "Nothing happened here. " * 9000 + "The kiwi is ripe."


class Terminal:
    def __init__(self, api, mock, flags):
        self.api, self.mock, self._flags = api, mock, flags

    def __call__(self, *arguments, input=None, status=0):
        result = CliRunner().invoke(main, [*map(str, arguments), *self._flags], input, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)


@pytest.fixture(params=["store", "server"])
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock_models() as mock, on_a_port(tmp_path / "store", [mock.embedder()]) as api:
        settings = {"data": "store", "embedding": "mock", "embeddings": {"mock": mock.section()}}
        Path("settings.yaml").write_text(json.dumps(settings))
        yield Terminal(
            api, mock, ["--url", api.url] if request.param == "server" else ["--config", "settings.yaml"]
        )


def test_memories_are_added_listed_and_deleted(run, monkeypatch):
    monkeypatch.setattr("schemas.api.memories.MAX_MEMORIES", 2)
    facts = "--tag", "a", "--tag", "b", "--metadata", '{"n": 2}', "--author", "Ada", "--ttl", "2d"
    assert (
        run("add", "s", "-", "--id", URL_ID, *facts, input="苹果 [/bold] \x1b[2J\n").stdout == f"{URL_ID}\n"
    )
    others = run.api.add("s", *"wxyz")
    (listed,) = run.json("list", "s", "--where", '{"metadata.n": {"$gte": 2}}')["items"]
    assert [listed] == run.api.memories("s", ids=[URL_ID])
    assert (listed["tags"], listed["author"], listed["expires"] > listed["created"]) == (
        ["a", "b"],
        "Ada",
        True,
    )
    assert r"苹果 [/bold] \x1b[2J" in run("list", "s", "--id", URL_ID).stdout
    assert run("list", "s", "--limit", 3).stdout.endswith("3 of 5 memories; --all shows the rest.\n")
    assert [m["id"] for m in run.json("list", "s", "--all", "--order", "-id")["items"]] == [
        *sorted(others)[::-1],
        URL_ID,
    ]

    deleted = run("delete", "s", URL_ID, "absent")
    assert (deleted.stdout, "no memory for 1 of the ids" in deleted.stderr) == ("Deleted 1 memory.\n", True)
    assert (
        run("delete", "s", "--where", json.dumps({"id": {"$ne": others[0]}})).stdout
        == "Deleted 3 memories.\n"
    )
    assert run.api.listed("s") == others[:1]
    for command in (["list", "nobody"], ["delete", "nobody", "m"], ["search", "nobody", "q", "--why", "m"]):
        assert "note: there is no scope 'nobody'" in run(*command).stderr


def test_a_search_gives_the_route_s_answer_and_goes_on_without_the_model(run):
    turns = ["Which fruit?", "red apples", "Noted."]
    run.api.add("s", *({"text": text, "thread": "t", "position": n} for n, text in enumerate(turns)))
    run.api.add("team", {"id": URL_ID, "text": "green apples"}, {"text": "bad apples", "kind": "rumour"})
    flags = "--also", "team", "--around", 1, "--where", '{"kind": "note"}', "--limit", 2
    expected = run.api.find("s", "apples", also=["team"], around=1, where={"kind": "note"}, limit=2)
    hits = run.json("search", "s", "apples", *flags)["results"]
    assert [{name: hit[name] for name in expected[0]} for hit in hits] == expected
    table = run("search", "s", "apples", *flags).stdout
    assert all(part in table for part in ("text+vector", "team", "before", "Which fruit?", "green apples"))

    # What scripts read of a result of any family.
    (hit,) = run.json("search", "team", "green", "--limit", 1)["results"]
    (artifact,) = run.api.search(
        "team", "green", limit=1, mode="hybrid", profile="contextual", include_scores=True
    )
    for name in ("family", "artifact_id", "revision", "content", "scores"):
        assert hit[name] == artifact[name]
    assert hit["lineage"].items() <= artifact["lineage"].items()

    run.mock.faults.status = 500
    result = run("search", "team", "bad")
    assert ("bad apples" in result.stdout, "by text alone" in result.stderr) == (True, True)


def test_a_file_may_hold_any_id_and_long_texts(run):
    Path("rows.jsonl").write_text(json.dumps({"id": URL_ID, "text": LONG}))
    for _ in range(2):
        run("ingest", "rows.jsonl", "--scope", "s")
    assert [(m["id"], m["text"], m["revision"]) for m in run.api.memories("s")] == [(URL_ID, LONG, 1)]
    assert "wiki.example" in run("ingest", "rows.jsonl", "--scope", "s", "--dry-run").stdout
    table = run("search", "s", "kiwi").stdout
    assert "kiwi" in table and len(table) < 5000
    Path("rows.jsonl").write_text(json.dumps({"text": LONG * 2}))
    assert "262144" in run("ingest", "rows.jsonl", "--scope", "s", status=2).stderr


def test_a_scope_of_given_vectors(run):
    run("add", "s", "north", "--id", "n", "--vector", "[0, 1]")
    assert [hit["id"] for hit in run.json("search", "s", "up", "--vector", "[0.1, 1]")["results"]] == ["n"]
    assert "(given vectors)" in CliRunner().invoke(main, ["status", "--data", "store"]).stdout
    assert not run.mock.requests


@pytest.mark.parametrize("run", ["store"], indirect=True)
def test_a_local_failure_names_its_cause_in_one_line(run, monkeypatch):
    def fail(*_):
        raise OSError("the disk is gone")

    run.api.add("s", "apples")
    assert "by text alone (" in run("search", "s", "apples", "--embedding", "missing-model").stderr
    monkeypatch.setattr("cluster.search.searcher.failpoint", fail)
    assert run("search", "s", "apples", status=1).stderr == "error: the disk is gone\n"
