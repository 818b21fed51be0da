"""Export, restore, reindexing, ingest and migrate on what the memory routes add."""

import json

import pytest

from cluster.maintenance import purge
from tests.format_2.test_format_2 import LONG, ODD_ID
from tests.jobs.test_migrating_again import migrate
from tests.support import memory, ok, on_a_port, scope_path

PAST, FUTURE = "2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"
GIVEN = {"id": ODD_ID, "text": LONG, "vector": [1, 0]}, {"id": "y", "text": "pears", "vector": [0, 1]}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)


def export(bench):
    bench.command("export", "--all", "--out", file := bench.folder / "export.jsonl")
    return file


def rows_file(bench, *rows):
    (file := bench.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def set_ttl(api, scope, ttl):
    ok(api.http.put(f"{scope_path(scope)}/settings", json={"ttl": ttl}))


def test_an_export_leaves_out_an_expired_memory_with_its_history(bench):
    api = bench.api
    api.add("s", {"id": "gone", "text": "secret"}, {"id": "kept", "text": "apples", "expires": FUTURE})
    api.update("s", {"text": "other", "expires": PAST}, ids=["gone"])
    api.add("s", {"id": "taken", "text": "secret", "expires": PAST})
    api.add("s", {"id": "taken", "text": "pears"})
    file, there = export(bench), {"data": str(bench.folder / "there")}
    assert not any(word in file.read_text() for word in ("secret", "gone"))
    bench.command("restore", file, **there)
    assert bench.server(**there).memories("s") == api.memories("s")
    assert api.listed("s") == ["taken", "kept"]


@pytest.mark.parametrize("whole", [False, True], ids=["memories", "scope"])
def test_given_vectors_and_derived_ids_come_back_only_when_asked_for(bench, whole):
    api = bench.api
    api.add("s", *GIVEN)
    api.update("s", {"tags": ["later"]}, ids=[ODD_ID])
    before, file = (api.memories("s"), api.found("s", vector=[3, 2])), export(bench)
    api.http.delete(scope_path("s")) if whole else api.delete("s", ids=[ODD_ID, "y"])
    bench.command("compact")
    bench.command("restore", file)
    assert api.memories("s") == []
    bench.command("restore", file, "--including-erased")
    assert (api.memories("s"), api.found("s", vector=[3, 2])) == before
    assert before[1] == [ODD_ID, "y"]


def test_reindexing_follows_the_stored_cut_and_spares_given_vectors(bench):
    def answers(scope):
        hits = (bench.api.find(scope, "quinces ripen behind", mode=mode) for mode in ("text", "vector"))
        return [(hit["score"], hit["passage"]) for (hit,) in hits]

    bench.api.batch("moved", memory("long", LONG), embed=False)
    bench.server(embedding="new", analyzer="plain").add("native", {"id": "long", "text": LONG})
    bench.api.add("given", *GIVEN)
    assert bench.command("backfill")["records"] == 1
    assert bench.command("backfill", "--embedding", "new")["records"] == 1
    assert bench.command("retokenize", "--analyzer", "plain")["scopes"] == 2
    bench.command("compact", "--drop-previous")
    assert answers("moved") == answers("native")
    assert all(passage["start"] > 0 for _, passage in answers("moved"))
    assert bench.api.found("given", vector=[3, 2]) == [ODD_ID, "y"]
    assert bench.api.find("given", "quinces")[0]["passage"] == answers("native")[0][1]


def test_ingest_takes_an_expired_id_afresh_and_follows_the_scopes_ttl(bench):
    api = bench.api
    api.add("s", {"id": ODD_ID, "text": "secret", "tags": ["old"], "expires": PAST}, {"id": "b", "text": "b"})
    api.add("t", "first")
    for scope in "st":
        set_ttl(api, scope, 3600)
    file = rows_file(
        bench, *({"scope": s, "id": id_, "text": "apples"} for s in "st" for id_ in (ODD_ID, "b"))
    )
    bench.command("ingest", file)
    found = [m for scope in "st" for m in api.memories(scope, ids=[ODD_ID, "b"], order="-id")]
    assert [(m["revision"], m["tags"], bool(m["expires"])) for m in found] == [
        *((2, [], True), (2, [], False)),
        *((1, [], True), (1, [], True)),
    ]
    rows = bench.rows()
    bench.command("ingest", file)
    assert bench.rows() == rows
    bench.command("compact")
    assert (bench.traces_of("secret"), set(api.found("s", "apples", mode="vector", fill=True))) == (
        set(),
        {ODD_ID, "b"},
    )


@pytest.mark.parametrize("flags", [(), ("--no-embed",)])
def test_ingest_keeps_a_given_vector_while_the_text_stays(bench, flags):
    bench.api.add("s", *GIVEN)
    file = rows_file(bench, {"id": "y", "text": "pears", "author": "Ada"})
    bench.command("ingest", file, "--scope", "s", *flags)
    assert bench.api.found("s", vector=[0, 1], where={"author": "Ada"}) == ["y"]


def test_ingest_embeds_nothing_in_a_scope_of_given_vectors(bench, mock):
    bench.api.add("s", *GIVEN)
    result = bench.try_command("ingest", rows_file(bench, {"id": "new", "text": "plums"}), "--scope", "s")
    assert (bool(result.exit_code), "given vectors" in result.stderr, mock.requests) == (True, True, [])
    assert bench.api.listed("s", order="id") == [ODD_ID, "y"]


def test_ingest_names_a_refused_text_by_the_id_in_the_file(bench, mock):
    mock.faults.refused_word = "poison"
    result = bench.try_command("ingest", rows_file(bench, {"id": ODD_ID, "text": "poison"}), "--scope", "s")
    assert ODD_ID in result.stderr


def test_migrate_cuts_long_texts_and_brings_no_expired_memory_back(bench):
    api = bench.api
    with on_a_port(bench.folder / "peer") as peer:
        peer.batch("s", memory("long", LONG), memory("a", "apples"), memory("b", "pears"))
        peer.batch("s", memory("b", "pears revised"))
        migrate(bench, peer)
        (there,), (here,) = (side.memories("s", ids=["b"]) for side in (peer, api))
        assert here == there
        assert api.find("s", "quinces")[0]["passage"]["start"] > 0

        set_ttl(api, "s", 1e-6)
        peer.batch("s", memory("fleeting", "plums"))
        assert migrate(bench, peer)["revisions_added"] == 1
        set_ttl(api, "s", None)
        done = migrate(bench, peer)
    assert (done["erased_artifacts"], api.listed("s", order="id")) == (1, ["a", "b", "long"])
