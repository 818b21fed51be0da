"""Loading again, straight into a store and through a server."""

import json

import pytest
from click.testing import CliRunner

from scopefuse.cli import main
from tests.jobs.ingest.exports import chatgpt, claude, mem0, messages, slack
from tests.support import on_a_port


class Loader:
    def __init__(self, folder, api, flags):
        self.folder, self.api, self.flags = folder, api, flags

    def __call__(self, files, *flags):
        for name, content in files.items():
            (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        paths = [str(self.folder / name) for name in files]
        return CliRunner().invoke(main, ["ingest", *paths, "--no-embed", *flags, *self.flags])

    def stored(self, files):
        result = self(files, "--scope", "s")
        assert result.exit_code == 0, result.stderr
        return self.api.memories("s", order="created")


@pytest.fixture(params=["store", "server"])
def load(request, tmp_path):
    with on_a_port(data := tmp_path / "store") as api:
        yield Loader(
            tmp_path, api, ["--url", api.url] if request.param == "server" else ["--data", str(data)]
        )


@pytest.mark.parametrize("export", [chatgpt, claude, messages, slack, mem0])
def test_a_later_export_adds_only_what_is_new(load, export):
    said = "yes", "Sure?", "yes", "Good."
    first = load.stored({"a.json": export(*said[:3])})
    assert load.stored({"a.json": export(*said[:3])}) == first
    later = load.stored({"a.json": export(*said)})
    assert (later[:3], [memory["text"] for memory in later]) == (first, list(said))
    assert [memory["id"] for memory in load.stored({"renamed.json": export(*said)})] == [
        m["id"] for m in later
    ]


def test_two_exports_may_overlap_but_not_disagree(load):
    assert len(load.stored({"a.json": claude("one"), "b.json": claude("one", "two")})) == 2
    assert (
        "is already in scope" in load({"a.json": claude("one"), "b.json": claude("1")}, "--scope", "s").stderr
    )


def test_an_edited_note_is_revised(load):
    load.stored({"a.md": "# Hull\nIt leaks.\n# Oars\nTwo."})
    stored = load.stored({"a.md": "# Hull\nPatched.\n# Oars\nTwo."})
    assert [(m["text"], m["revision"]) for m in stored] == [("Hull\nPatched.", 2), ("Oars\nTwo.", 1)]


def test_each_user_of_mem0_gets_a_scope_unless_one_is_given(load):
    agents = [{"id": "x", "memory": "Is terse", "agent_id": "ada"}]
    files = {"a.json": mem0("Paddles")["results"] + mem0("Sails", user="ben")["results"] + agents}
    assert "warning" not in load(files).stderr
    texts = [[m["text"] for m in load.api.memories(scope)] for scope in ("ada", "ben", "agent:ada")]
    assert texts == [["Paddles"], ["Sails"], ["Is terse"]]
    assert "the memories of 3 users into one scope" in load(files, "--scope", "s").stderr
    assert load.api.listed("s", where={"metadata.user_id": "ben"}) == ["ben-0"]


TURNS = "thread,author,text\nt,Ada,yes\nt,Ben,sure?\nt,Ada,yes\n"
RELEASED_ID = "row_8bd1b37f58b00f282657421d8bc805ac"  # what the last release made of both turns of Ada


def test_a_turn_that_is_said_twice_is_stored_twice(load):
    first = load.stored({"a.csv": TURNS})
    assert [memory["id"] for memory in first if memory["text"] == "yes"] == [RELEASED_ID, f"{RELEASED_ID}-2"]
    assert load.stored({"a.csv": TURNS, "./a.csv": TURNS, "copy.csv": TURNS}) == first
    assert load.stored({"a.csv": TURNS + "t,Ada,yes\n"})[:-1] == first


@pytest.mark.parametrize(
    ("header", "row", "count"),
    [
        ("text,role", "yes,user", 2),
        ("text,Session ID", "yes,7", 2),
        ("text,source", "yes,wiki", 1),
        ("text,thread,position", "yes,t,1", 1),
    ],
)
def test_only_turns_without_a_position_may_repeat(load, header, row, count):
    assert len(load.stored({"a.csv": f"{header}\n{row}\n{row}\n"})) == count
