import array
import asyncio
import inspect
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import scopefuse
from schemas.api.keys import CreateKey
from schemas.api.memories import SearchMemories
from scopefuse import (
    AccessError,
    AsyncClient,
    Client,
    InvalidRequestError,
    Memory,
    NotFoundError,
    UnavailableError,
)
from tests.mock_models import mock_models
from tests.support import free_port, ok, on_a_port

NOON = datetime(2025, 3, 4, 12, tzinfo=UTC)


def test_a_memory_is_added_found_read_and_deleted(connect, tmp_path, minilm):
    scope, facts = "团队 #1?", {"tags": ["pets"], "metadata": {"n": 1}, "time": NOON, "author": "Ada"}
    with on_a_port(tmp_path, [minilm]) as api:
        client = connect(api.url)
        id_ = client.add(scope, "The puppy is ill.", **facts)
        assert client.add_many(scope, [{"id": "a%b?", "text": "Invoices close on Friday."}]) == ["a%b?"]
        (hit,) = client.search(scope, "sick dog", limit=1)
        assert (hit.id, hit.tags, hit.time, 0 < hit.score <= 1) == (id_, ["pets"], NOON, True)
        assert (
            client.search(scope, "sick dog", mode="text") == client.search(scope, "puppy", until=NOON) == []
        )
        facts |= {"created": hit.created, "updated": hit.created}
        assert client.get(scope, id_) == Memory(
            id=id_, revision=1, text="The puppy is ill.", kind="note", **facts
        )
        ok(api.try_forget(scope, "a%b?"))
        assert (client.get(scope, "a%b?").time, client.count(scope)) == (None, 1)
        assert client.scopes() == [scope]
        client.delete(scope, "a%b?")
        for missing in (client.get, client.delete, lambda *names: client.update(*names, kind="k")):
            with pytest.raises(NotFoundError, match="a%b"):
                missing(scope, "a%b?")
        assert (client.search("new", "q"), list(client.list("new")), client.count("new")) == ([], [], 0)


def test_without_a_model_it_searches_text_and_every_page_of_scopes_is_read(connect, tmp_path, monkeypatch):
    monkeypatch.setattr("scopefuse.client.operations.scoping.PAGE", 2)
    with on_a_port(tmp_path) as api:
        client = connect(api.url)
        for scope in (scopes := ["a", "b1", "b2", "b3", "c"]):
            client.add(scope, "apples", id="m")
        assert ([hit.id for hit in client.search("a", "apples")], client.scopes()) == (["m"], scopes)
        assert client.scopes(prefix="b") == scopes[1:4]


def ids(memories):
    return [memory.id for memory in memories]


def test_filters_narrow_where_in_searches_lists_and_counts(client, monkeypatch):
    monkeypatch.setattr("scopefuse.client.operations.reading.PAGE", 2)
    facts = [
        {"tags": ["a", "b"][: n % 3], "thread": f"t{n % 2}", "time": NOON + timedelta(n)} for n in range(7)
    ]
    client.add_many("s", ({"id": str(n), "text": f"pear {n}", **own} for n, own in enumerate(facts)))
    for options, expected in [
        ({}, "6543210"),
        ({"tags": ["A", "b"]}, "52"),
        ({"kind": "other"}, ""),
        ({"since": NOON + timedelta(1), "until": "2025-03-07T12:00"}, "21"),
        ({"where": {"time": {"$gt": NOON}}, "until": NOON + timedelta(3)}, "21"),
        ({"where": {"$and": [{"id": {"$in": {"1", "2", "3"}}}]}, "thread": "t1"}, "31"),
        ({"where": {"thread": "t0"}, "thread": "t1"}, ""),
    ]:
        assert ids(client.list("s", **options)) == list(expected)
        assert sorted(ids(client.search("s", "pear", **options))) == sorted(expected)
        assert client.count("s", **options) == len(expected)
    assert ids(client.list("s", order="id", limit=3)) == list("012")
    assert ids(client.list("s", ids=[])) == ids(client.list("s", limit=0)) == []

    listing = client.list("s", where := {"kind": "note"}, order="id")
    assert next(listing).id == "0"
    where["kind"] = "changed meanwhile"
    client.delete("s", "4")
    assert ids(listing) == list("12356")
    with pytest.raises(TypeError, match="author"):
        client.count("s", author="Ada")


def test_updates_and_deletions_say_how_many(client):
    url = "https://wiki.example/差旅 政策"
    client.add_many(
        "s", [{"id": id_, "text": "x", "author": "Ada", "metadata": {"a": 1}} for id_ in (url, "b")]
    )
    assert client.update("s", url, author=None, metadata={"a": None, "b": 2}, ttl=timedelta(hours=1)) == 1
    memory = client.get("s", url)
    assert (memory.author, memory.metadata, memory.expires - memory.updated) == (
        None,
        {"b": 2},
        timedelta(hours=1),
    )
    assert client.update("s", ids=["b", "absent"], set={"time": NOON}) == 1
    assert client.update("s", where={"time": {"$gte": NOON}}, kind="old") == 2
    assert [client.delete_where("s", {"time": NOON, "kind": "old"}) for _ in range(2)] == [1, 0]
    client.erase_scope("s")
    assert client.scopes() == []


def test_a_scope_s_settings_can_precede_its_first_memory(connect, tmp_path, minilm):
    with on_a_port(tmp_path, [minilm]) as api:
        (client := connect(api.url)).configure_scope("s", ttl=timedelta(minutes=1))
        client.configure_scope("s", profile="classic")
        assert client.scope_settings("s") == {"profile": "classic", "ttl": 60}
        memory = client.get("s", client.add("s", "x", vector=[1, 0]))
        assert memory.expires - memory.created == timedelta(minutes=1)
        client.configure_scope("s", ttl=None)
        assert client.scope_settings("s") == {"profile": "classic", "ttl": None}


def test_a_vector_is_any_sequence_of_numbers(client):
    vectors = np.float32([1, 0]), (0, 1), array.array("d", [-1, 0]), [np.float32(0), np.int8(-1)], range(1, 3)
    stored = client.add_many("s", [{"text": f"n{n}", "vector": vector} for n, vector in enumerate(vectors)])
    assert [client.search("s", vector=vector)[0].id for vector in vectors] == stored


def test_every_option_of_a_search_is_there_and_hits_carry_what_it_adds(connect, tmp_path):
    assert SearchMemories.model_fields.keys() <= inspect.signature(Client.search).parameters.keys()
    with on_a_port(tmp_path, query_log={"sample": 1}) as api:
        client, long = connect(api.url), "Nothing happened here. " * 500 + "The kiwi is ripe."
        client.add_many(
            "ada",
            [{"id": t, "text": t, "thread": "t", "position": n} for n, t in enumerate(["a", "kiwi", "c"])],
        )
        client.add("team", long, id="long")
        hits = client.search(
            "ada", "kiwi", also=["team"], around=1, max_chars=2000, now=NOON, why="c", profile="classic"
        )
        own, team = sorted(hits, key=lambda hit: hit.scope)
        assert (ids(own.before), ids(own.after), own.is_cut) == (["a"], ["c"], False)
        assert (team.is_cut, team.text) == (True, long[slice(*team.passage)])
        assert (hits.explain["why"]["artifact_id"], own.explain["matched_terms"]) == ("c", ["kiwi"])
        assert client.feedback("ada", own.search_id, {"kiwi": 1}) is True
        assert client.feedback("ada", None, {"kiwi": 1}) is False
        with pytest.raises(NotFoundError):
            client.feedback("team", hits.search_id, {"long": 1})


def test_it_goes_on_by_text_while_the_model_is_down(connect, tmp_path):
    with mock_models() as mock, on_a_port(tmp_path, [mock.embedder()]) as api:
        (client := connect(api.url)).add("s", "apples")
        mock.faults.status = 500
        assert client.search("s", "apples")[0].went_without == ("text-fallback",)
        assert client.search("s", "pears").went_without == ("text-fallback",)


def test_errors_have_a_class_and_the_path_of_the_parameter(connect, tmp_path):
    with on_a_port(tmp_path, auth=True) as api:
        key = api.engine.keyring.create(CreateKey(write=True, scopes=["s"]))
        (client := connect(api.url, token=key.token)).add("s", "text")
        for fail, kind, parameter in [
            (lambda: client.search("s", "q", tags=["ok", ""]), InvalidRequestError, "tags.1"),
            (lambda: client.search("s", "q", mode="vector"), InvalidRequestError, "mode"),
            (lambda: client.add("s", " "), InvalidRequestError, "memories.0.text"),
            (lambda: client.add("s", "text", tags="word"), InvalidRequestError, "memories.0.tags"),
            (lambda: client.add("s", "text", tag=["typo"]), InvalidRequestError, "tag"),
            (
                lambda: client.add("s", "text", metadata={(1, 2): 3}),
                InvalidRequestError,
                "memories.0.metadata",
            ),
            (lambda: client.add_many("s", {"text": "alone"}), InvalidRequestError, "memories"),
            (lambda: client.delete("..", "id"), InvalidRequestError, "scope"),
            (lambda: client.search("s", "q", tags="word"), InvalidRequestError, "tags"),
            (lambda: client.search("s", "q", since="May"), InvalidRequestError, "since"),
            (lambda: client.search("s", "q", since=NOON, until="2020-01-01"), InvalidRequestError, "until"),
            (lambda: client.search("s", vector=[float("nan")]), InvalidRequestError, "vector"),
            (
                lambda: client.count("s", {"$and": [{"autor": 1}]}, kind="k"),
                InvalidRequestError,
                "where.$and.0.autor",
            ),
            (lambda: client.delete_where("s", {}), InvalidRequestError, "where"),
            (lambda: client.update("s", kind="k"), InvalidRequestError, "id"),
            (lambda: client.update("s", "m", kind="k", set={"kind": "j"}), InvalidRequestError, "kind"),
            (lambda: client.erase_scope("s"), AccessError, None),
            (lambda: client.get("s", "x" * 100_000), InvalidRequestError, "id"),
            (lambda: client.search("other", "q"), AccessError, None),
            (lambda: connect(api.url).scopes(), AccessError, None),
            (lambda: connect(f"http://127.0.0.1:{free_port()}").scopes(), UnavailableError, None),
            (lambda: connect("localhost:8000"), InvalidRequestError, "url"),
            (lambda: connect(None), InvalidRequestError, "url"),
            (lambda: connect(api.url, timeout=None), InvalidRequestError, "timeout"),
        ]:
            with pytest.raises(kind) as raised:
                fail()
            assert raised.value.parameter == parameter


def test_it_imports_no_other_package_of_ours_nor_ray_or_lance():
    program = "import sys; from scopefuse import *; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "httpx" in loaded
    assert {
        "ray",
        "lance",
        "lancedb",
        "pyarrow",
        "numpy",
        "schemas",
        "retrieval",
        "cluster",
        "serve_app",
        "jobs",
    }.isdisjoint(loaded)


def test_the_public_names_are_the_documented_ones():
    page = (Path(__file__).parents[3] / "docs/client.md").read_text()
    methods = set(re.findall(r"^\| `(\w+)\(", page, re.MULTILINE))
    assert {name for name in dir(Client) if name[0] != "_"} == methods | {"close"}
    assert {name for name in dir(AsyncClient) if name[0] != "_"} == methods | {"aclose"}
    assert list(inspect.signature(Client.get).parameters) == ["self", "scope", "id"]
    assert len(scopefuse.__all__) == len([getattr(scopefuse, name) for name in scopefuse.__all__]) == 12


def test_a_large_write_is_given_time_to_be_embedded(tmp_path):
    waits = []
    with on_a_port(tmp_path) as api, Client(api.url, timeout=5) as client:
        client._http.event_hooks["request"] = [lambda sent: waits.append(sent.extensions["timeout"]["read"])]
        client.add("s", "short")
        client.add("s", "x" * 100_000)
    assert waits == [5, 15]


def test_an_async_client_serves_one_event_loop_after_another(tmp_path):
    with on_a_port(tmp_path) as api:
        client = AsyncClient(api.url)
        asyncio.run(client.add("s", "apples"))
        assert [asyncio.run(client.count("s")) for _ in range(2)] == [1, 1]
        asyncio.run(client.aclose())
