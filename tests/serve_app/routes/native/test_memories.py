"""Writing, listing, changing and deleting through the memory routes."""

import asyncio
import json
import threading

import pytest

from cluster.writes import memories as edits
from schemas.api.memories import NewMemory, Selection, UpdateMemories
from schemas.fields import artifact_id_of
from tests.support import artifact_path, memory, ok, refusal, scope_path

URL = "https://wiki.example/差旅 政策"
FULL = {
    "id": URL,
    "text": "Ada wants an aisle seat.",
    "kind": "preference",
    "tags": ["travel"],
    "metadata": {"project": "apollo", "priority": 2},
    "thread": "chat-7",
    "position": 4,
    "author": "Ada",
    "time": "2026-03-04T09:30:00+08:00",
    "expires": "2126-06-01T00:00:00Z",
}


def one(api, id_, scope="s"):
    (found,) = api.memories(scope, ids=[id_])
    return found


def embedded(mock):
    texts = [text for request in mock.requests for text in request.body["input"]]
    mock.requests.clear()
    return texts


def test_a_memory_reads_back_as_written_and_a_known_id_keeps_what_is_not_given(api, open_api):
    assert api.add("s", FULL) == api.add("s", FULL) == [URL]
    first = one(open_api(), URL)
    assert first == FULL | {"revision": 1, "created": first["created"], "updated": first["created"]}
    api.add("s", dict.fromkeys(FULL) | {"id": URL, "text": "A window seat.", "metadata": {"a": 1}})
    second = one(api, URL)
    assert second["updated"] > first["updated"]
    changed = {"text": "A window seat.", "metadata": {"a": 1}, "revision": 2, "updated": second["updated"]}
    assert second == first | changed


def test_a_missing_scope_is_empty_and_asking_creates_nothing(api):
    assert ok(api.try_memories("new", "search", query="a", also=["other"])) == {
        "results": [],
        "went_without": [],
        "search_id": None,
    }
    assert ok(api.try_memories("new", "list")) == {"items": [], "count": 0, "next_cursor": None}
    assert api.update("new", {"kind": "k"}, ids=["a"]) == api.delete("new", where={"kind": "note"}) == 0
    assert api.add("new") == ok(api.http.get("/v1/scopes"))["items"] == []
    assert refusal(api.try_memories("new", "search", query="a", profile="none")) == (
        422,
        "invalid_request",
        "profile",
    )


@pytest.mark.parametrize("id_", [URL, ".", " ", "a\0\n", "'; --", "é" * 512, "x" * 129, "1/a"])
def test_any_text_is_an_id_and_powercontexts_routes_know_it_by_a_plain_one(api, id_):
    api.add("s", {"id": id_, "text": "apples " * 2000}, {"id": "other", "text": "pears"})
    assert api.found("s", "apples") == api.listed("s", where={"id": id_}) == [id_]
    assert sorted(api.listed("s", order="id", limit=1)) == sorted([id_, "other"])
    (plain,) = api.ids("s", "apples")
    assert plain == artifact_id_of(id_) and plain.isascii() and len(plain) < 128
    assert len(ok(api.read("s", plain))["content"]["text"]) == 13_999
    assert api.delete("s", ids=[id_, id_, "unknown"]) == 1
    assert api.listed("s") == ["other"]


def test_time_stays_null_unless_given_and_else_follows_the_text(api):
    api.add("s", {"id": "a", "text": "one"}, {"id": "b", "text": "two"})
    assert (one(api, "a")["time"], api.listed("s")) == (None, ["b", "a"])
    api.update("s", {"metadata": {"seen": True}}, ids=["a"])
    assert (api.listed("s"), api.listed("s", order="-updated")) == (["b", "a"], ["a", "b"])
    api.update("s", {"text": "changed"}, ids=["a"])
    assert (one(api, "a")["time"], api.listed("s"), api.listed("s", order="-created")) == (
        None,
        ["a", "b"],
        ["b", "a"],
    )
    api.update("s", {"time": "2001-01-01"}, ids=["a"])
    assert (one(api, "a")["time"], api.listed("s")) == ("2001-01-01T00:00:00Z", ["b", "a"])
    api.update("s", {"time": None}, ids=["a"])
    assert (one(api, "a")["time"], api.listed("s")) == (None, ["a", "b"])
    api.batch("s", memory("c", "x"), memory("d", "x", context={"time": "2002-02-02T00:00:00Z"}))
    assert [one(api, id_)["time"] for id_ in "cd"] == [None, "2002-02-02T00:00:00Z"]


def test_set_merges_metadata_and_null_clears(api):
    api.add("s", FULL | {"metadata": {"project": "apollo", "priority": 2, "kept": None}})
    changes = {
        "metadata": {"priority": None, "owner": {"id": 1}},
        "author": None,
        "expires": None,
        "tags": None,
    }
    assert api.update("s", changes, where={"thread": "chat-7"}) == api.update("s", changes, ids=[URL]) == 1
    after = one(api, URL)
    assert after["metadata"] == {"project": "apollo", "kept": None, "owner": {"id": 1}}
    assert [after[name] for name in ("author", "expires", "tags", "revision")] == [None, None, ["travel"], 2]


def test_if_revision_sees_any_change(api):
    api.add("s", {"id": "a", "text": "x"})
    assert api.update("s", {"tags": ["t"]}, ids=["a"], if_revision=1) == 1
    for id_ in ("a", "missing"):
        stale = api.try_memories("s", "update", ids=[id_], set={"text": "y"}, if_revision=1)
        assert refusal(stale)[:2] == (409, "revision_conflict")
    assert one(api, "a")["text"] == "x"


def test_only_a_changed_text_is_embedded_again(bench, mock):
    api, sentences = bench.api, [f"Sentence number {n} tells of apples." for n in range(100)]
    api.add("s", {"id": "a", "text": "red apples"}, {"id": "long", "text": " ".join(sentences)})
    api.batch("s", memory("unembedded", "pears"), embed=False)
    before, _ = api.find("s", "apples", mode="vector"), embedded(mock)
    mock.faults.down = True
    assert bench.server().update("s", {"kind": "k", "author": "Ada"}, where={"kind": "note"}) == 3
    mock.recover()
    assert embedded(mock) == []
    assert [hit["score"] for hit in api.find("s", "apples", mode="vector")] == [
        hit["score"] for hit in before
    ]
    embedded(mock)
    api.update("s", {"text": " ".join([*sentences, "The end."])}, ids=["long"])
    (again,) = embedded(mock)
    assert again.endswith("The end.")


def test_a_forgotten_memory_is_read_by_id_deleted_by_filter_and_revived_by_a_write(api):
    api.add("s", *({"id": id_, "text": "apples", "thread": id_} for id_ in "ab"))
    for id_ in "ab":
        ok(api.try_forget("s", id_))
    assert api.update("s", {"author": "Ada"}, where={"thread": "a"}) == 1
    assert (api.listed("s"), api.found("s", "apples"), one(api, "a")["author"]) == ([], [], "Ada")
    assert api.delete("s", where={"thread": "b"}) == 1
    api.add("s", {"id": "a", "text": "apples"})
    assert (api.found("s", "apples"), api.read("s", "b").status_code) == (["a"], 404)


def test_a_deletion_takes_the_history_and_its_bytes(bench):
    api = bench.api
    api.add(
        "s", *({"id": f"zanzibar {n}", "text": f"zanzibar {n}", "thread": "t"} for n in range(30)), "kept"
    )
    api.update("s", {"text": "revised"}, where={"thread": "t"})
    sleeper = bench.server()
    assert len(sleeper.found("s", "revised", mode="text", limit=50)) == 1
    assert len(sleeper.find("s", "revised", mode="text")[0]["repeats"]) == len(sleeper.listed("s")) - 2 == 29
    assert api.delete("s", where={"thread": "t"}) == 30
    assert api.http.get(f"{artifact_path('s', artifact_id_of('zanzibar 1'))}/revisions/1").status_code == 404
    bench.command("compact")
    assert bench.traces_of("zanzibar") == set()
    assert (sleeper.found("s", "revised", mode="text"), len(sleeper.listed("s"))) == ([], 1)
    api.add("s", {"id": "zanzibar 1", "text": "new"})
    assert (one(sleeper, "zanzibar 1")["revision"], one(sleeper, "zanzibar 1")["thread"]) == (3, None)


def test_a_replaced_memory_with_a_null_expiry_lasts_as_a_new_one_would(api):
    def expiry_after_replacing(**fields):
        api.add("s", {"id": "a", "text": "x", "expires": "2100-01-01T00:00:00Z"})
        ok(api.try_memories("s", memories=[{"id": "a", "text": "x", **fields}], if_exists="replace"))
        return one(api, "a")["expires"]

    assert expiry_after_replacing(ttl=None) is None
    ok(api.http.put(f"{scope_path('s')}/settings", json={"ttl": 60}))
    assert expiry_after_replacing(expires=None) < "2100"
    assert expiry_after_replacing(ttl=None, expires=FULL["expires"]) == FULL["expires"]


def test_a_listing_starts_past_an_offset(api):
    api.add("s", *({"id": id_, "text": "x"} for id_ in "abcde"))
    assert api.listed("s", order="id", offset=1, limit=2) == ["b", "c", "d", "e"]
    assert ok(api.try_memories("s", "list", offset=4))["count"] == 5
    assert api.listed("s", offset=2**53 - 1) == []


def test_several_scopes_are_counted_if_the_key_opens_them_all(api, open_api):
    api.add("s", {"text": "x", "tags": ["a"]}, "y")
    api.add("t", {"text": "x", "tags": ["a"]}, {"text": "gone", "tags": ["a"], "ttl": 1e-6})
    counted = api.try_memories("s", "count", where={"tags": "a"}, also=["t", "absent"])
    assert ok(counted) == {"counts": {"s": 1, "t": 1, "absent": 0}}
    guarded = open_api(auth=True)
    guarded.http.headers["authorization"] = f"Bearer {ok(api.post('keys', scopes=['s']), 201)['token']}"
    assert ok(guarded.try_memories("s", "count")) == {"counts": {"s": 2}}
    assert refusal(guarded.try_memories("s", "count", also=["t"]))[1] == "forbidden"


def test_metadata_holds_no_more_values_than_are_quick_to_decode(api):
    many = {"a": [[]] * 20_000}
    api.add("s", {"id": "a", "text": "x", "metadata": many})
    added = api.try_memories("s", memories=[{"text": "x", "metadata": many | {"b": many}}])
    merged = api.try_memories("s", "update", ids=["a"], set={"metadata": {"b": many}})
    assert (refusal(added)[2], refusal(merged)[2]) == ("memories.0.metadata", "set.metadata")
    assert "at most 32768 values" in added.text and "at most 32768 values" in merged.text


def test_an_update_that_fails_for_one_memory_changes_none(api, monkeypatch):
    api.add("s", {"id": "a", "text": "x"}, {"id": "b", "text": "x", "metadata": {"big": "x" * 1_040_000}})
    before, everything = api.memories("s"), {"kind": "note"}
    too_large = api.try_memories("s", "update", where=everything, set={"metadata": {"more": "x" * 10_000}})
    assert refusal(too_large) == (422, "invalid_request", "set.metadata")
    monkeypatch.setattr(edits, "MOST_DELETED", 1)
    assert refusal(api.try_memories("s", "delete", where=everything))[:2] == (413, "request_too_large")
    assert api.memories("s") == before


def test_a_large_update_that_is_overtaken_is_drafted_again_outside_the_shards_commit(
    api, open_api, failpoints, monkeypatch
):
    monkeypatch.setattr("cluster.writes.writer.LARGE_BYTES", 0)
    api.add("s", "x")
    other, threads = open_api(), []
    failpoints.once("commit.after_upload", lambda: other.add("s", "y"))
    failpoints.on("write.before_draft", lambda _: threads.append(threading.current_thread().name))
    assert api.update("s", {"author": "Ada"}, where={"kind": "note"}) == 2
    assert {name.partition("_")[0] for name in threads} == {"draft"}


def test_writes_that_share_a_commit_see_each_other(bench):
    engine = bench.api.engine
    bench.api.add("s", {"id": "old", "text": "apples", "metadata": {"n": 1}})

    async def together():
        def update(where, **changes):
            return engine.update_memories(
                "s", UpdateMemories.model_validate({"where": where, "set": changes}), None
            )

        engine.models.embedding.embed_passages = None  # none of them may need it
        return await asyncio.gather(
            update({"metadata.n": 1}, metadata={"n": 2}),
            update({"metadata.n": 1}, metadata={"lost": True}),
            update({"metadata.n": 2}, author="Ada"),
            engine.delete_memories("s", Selection.model_validate({"where": {"metadata.lost": True}})),
            engine.add_memories("s", [NewMemory(id="old", text="apples", thread="t")], None),
        )

    assert bench.api.http.portal.call(together)[:4] == [1, 0, 1, 0]
    (hit,) = bench.server().find("s", "apples", mode="vector")
    assert (hit["metadata"], hit["author"], hit["thread"]) == ({"n": 2}, "Ada", "t")


@pytest.mark.parametrize(
    ("route", "body", "place"),
    [
        ("", {"memories": [{"text": "x"}, {"text": " "}]}, "memories.1.text"),
        ("", {"memories": [{"text": "x" * (2**18 + 1)}]}, "memories.0.text"),
        ("", {"memories": [{"text": "x", "id": "x" * 513}]}, "memories.0.id"),
        ("", {"memories": [{"text": "x", "id": "b"}, {"text": "y", "id": "b"}]}, "memories.1.id"),
        ("", {"memories": [{"text": "x", "ttl": 0}]}, "memories.0.ttl"),
        ("", {"memories": [{"text": "x", "ttl": 1, "expires": "2100-01-01"}]}, "memories.0.ttl"),
        ("", {"memories": [{"text": "x"}] * 1001}, "memories"),
        ("", {"memories": [{"text": "x", "vector": [1]}]}, "memories.0.vector"),
        ("update", {"where": {}, "set": {"kind": "k"}}, "where"),
        ("update", {"ids": ["a"], "set": {}}, "set"),
        ("update", {"ids": ["a"], "set": {"id": "b"}}, "set.id"),
        ("update", {"where": {"id": "a"}, "set": {"kind": "k"}, "if_revision": 1}, "if_revision"),
        ("delete", {"where": {}}, "where"),
        ("delete", {"where": None}, None),
        ("delete", {"ids": ["a"], "where": {"id": "a"}}, None),
        ("list", {"order": "text"}, "order"),
        ("search", {}, "query"),
        ("search", {"query": "x", "vector": [1]}, "vector"),
        ("search", {"query": "x", "also": ["t"] * 16}, "also"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(api, route, body, place):
    api.add("s", {"id": "a", "text": "x"})
    before = api.memories("s")
    assert refusal(api.try_memories("s", route, **body)) == (422, "invalid_request", place)
    assert api.memories("s") == before


def test_a_cursor_fits_only_its_own_listing_and_a_page_of_long_texts_ends_early(api, monkeypatch):
    api.add("s", *("word " * 200 for _ in range(5)))
    cursor = ok(api.try_memories("s", "list", limit=1))["next_cursor"]
    for scope, other in (("s", {"order": "id"}), ("s", {"where": {"kind": "note"}}), ("t", {})):
        assert refusal(api.try_memories(scope, "list", cursor=cursor, **other))[:2] == (400, "invalid_cursor")
    monkeypatch.setattr("cluster.catalog.browsing.PAGE_BYTES", 2000)
    assert list(map(len, api.pages(f"{scope_path('s')}/memories/list", {}))) == [2, 2, 1]


def test_a_scope_of_given_vectors(bench, mock):
    api = bench.api
    api.add(
        "s",
        {"id": "x", "text": "apples", "vector": [1e300, 0]},
        {"id": "y", "text": "pears " * 500, "vector": [0, 2]},
    )
    api.add("s", {"id": "x", "text": "apples", "vector": [5, 0]})
    api.update("s", {"author": "Ada"}, ids=["y"])
    other = bench.server(embedding="none")
    assert other.found("s", vector=[2, 3]) == other.found("s", "pears", vector=[2, 3]) == ["y", "x"]
    assert ok(api.try_memories("s", "search", query="apples"))["went_without"] == []
    assert (api.found("s", "apples"), one(api, "x")["revision"]) == (["x"], 1)
    other.update("s", {"vector": [1, 3]}, ids=["x"])
    assert api.found("s", vector=[1, 3]) == ["x", "y"]
    for route, body, place in [
        ("", {"memories": [{"text": "new"}]}, "memories.0.vector"),
        ("", {"memories": [{"text": "new", "vector": [1, 2, 3]}]}, "memories.0.vector"),
        ("", {"memories": [{"text": "new", "vector": [0, 0]}]}, "memories.0.vector"),
        ("update", {"ids": ["x"], "set": {"text": "new"}}, "set.vector"),
        ("search", {"vector": [1, 2, 3]}, "vector"),
        ("search", {"query": "apples", "mode": "hybrid"}, "mode"),
    ]:
        assert refusal(api.try_memories("s", route, **body))[::2] == (422, place)
    assert "given vectors" in json.dumps(api.try_batch("s", memory("z", "new")).json())
    assert (sorted(api.listed("s")), embedded(mock)) == (["x", "y"], [])
