"""A further `migrate`, through its real client. Another scopefuse answers as the server to copy from."""

import json

import pytest
from click.testing import CliRunner

from cluster.maintenance import purge
from scopefuse.cli import main
from tests.cluster.maintenance.test_tombstones import delete, export
from tests.support import artifact_path, memory, ok, on_a_port, skill


@pytest.fixture
def peer(tmp_path, monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)
    with on_a_port(tmp_path / "peer") as api:
        api.batch("s", memory("a", "apples", tags=["first"]), memory("b", "pears"), skill("k"))
        api.batch("t", memory("a", "apples"))
        yield api


def migrate(bench, peer, *flags, status=0):
    arguments = "--from-powercontext", peer.url, "--data", bench.settings["data"], "--no-embed", "--json"
    result = CliRunner().invoke(main, ["migrate", *arguments, *flags])
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout) | {"remarks": result.stderr}


def details(api, id_, family="atomic-memory"):
    told = ok(api.read("s", id_, family, params={"include_details": True}))
    return told["revision"], told["details"]["tags"], told["details"]["state"]


def test_what_was_erased_here_stays_out_unless_it_is_asked_for(bench, peer):
    migrate(bench, peer)
    delete(bench.api, "s", "a")
    delete(bench.api, "t")
    bench.command("compact")
    peer.batch("s", memory("a", "apples revised"), memory("new", "plums"))
    done = migrate(bench, peer)
    assert (done["erased_scopes"], done["erased_artifacts"], done["revisions_added"]) == (1, 1, 1)
    assert [bench.api.read(scope, "a").status_code for scope in "st"] == [404, 404]

    assert migrate(bench, peer, "--including-erased")["revisions_added"] == 3
    peer.batch("t", memory("new", "plums"))
    assert migrate(bench, peer)["revisions_added"] == 1
    assert [bench.api.ids(scope, "apples", mode="text") for scope in "st"] == [["a"], ["a"]]


def test_tags_and_states_follow_that_server_until_they_are_changed_here(bench, peer):
    migrate(bench, peer)
    for tag in ("second", "third"):
        peer.batch("s", memory("a", "apples", tags=[tag]))
        migrate(bench, peer)
        assert details(bench.api, "a") == (1, [tag], "active")
        # Which side made a change is known to a restored store too.
        bench.command("restore", export(bench, tag), data=str(bench.folder / tag))
        bench.settings["data"] = str(bench.folder / tag)
        bench.api = bench.server()

    path = artifact_path("s", "a") + "/tags"
    ok(bench.api.put(path, bench.api.http.get(path).headers["ETag"], tags=["ours"]))
    ok(bench.api.try_forget("s", "b"))
    done = migrate(bench, peer)
    assert (done["changes_kept"], done["remarks"]) == (2, "")

    peer.batch("s", memory("a", "apples revised", tags=["theirs"]), memory("b", "pears", tags=["theirs"]))
    ok(peer.try_forget("s", "b"))
    ok(peer.post("atomic-memory/restorations", scope_id="s", target={"artifact_id": "b"}))
    assert "both sides changed the tags of atomic-memory 'a'" in migrate(bench, peer)["remarks"]
    assert [details(bench.api, id_) for id_ in "ab"] == [
        (2, ["ours"], "active"),
        (2, ["theirs"], "forgotten"),
    ]


def test_a_skill_retired_here_takes_no_revision_but_one_retired_there_arrives_whole(bench, peer):
    peer.batch("s", skill("theirs", name="theirs"))
    migrate(bench, peer)
    ok(bench.api.try_govern("s", "k", "retired"))
    peer.batch("s", skill("k", "revised"), skill("theirs", "revised", name="theirs"))
    ok(peer.try_govern("s", "theirs", "retired"))
    assert [failure["id"] for failure in migrate(bench, peer, status=1)["failures"]] == ["k"]
    assert [details(bench.api, id_, "skill") for id_ in ("k", "theirs")] == [
        (1, [], "retired"),
        (2, [], "retired"),
    ]
