import pytest

from tests.support import memory, ok, refusal, scope_path, skill

ODD_ID = "https://wiki.example/差旅 政策"
PAST = "2001-01-01T00:00:00Z"


@pytest.fixture(params=[{}, {"huge_scope_rows": 2}], ids=["small", "huge"])
def api(open_api, request):
    return open_api(**request.param)


def test_history_gives_every_revision_with_the_fields_that_it_had(api):
    api.add("s", {"id": ODD_ID, "text": "one", "tags": ["a"]}, "another")
    api.update("s", {"text": "two"}, ids=[ODD_ID])
    api.update("s", {"tags": ["b"]}, ids=[ODD_ID])
    pages = api.pages("/v1/scopes/s/memories/history", {"id": ODD_ID, "limit": 2})
    assert [[(each["revision"], each["text"], each["tags"]) for each in page] for page in pages] == [
        [(3, "two", ["b"]), (2, "two", ["a"])],
        [(1, "one", ["a"])],
    ]
    assert pages[0][0] == api.memories("s", ids=[ODD_ID])[0] | {"state": "active", "layers": {}}


def test_what_is_deleted_expired_or_unknown_has_no_history(api):
    def texts(id_, scope="s"):
        return [each["text"] for each in ok(api.try_memories(scope, "history", id=id_, limit=None))["items"]]

    api.add("s", {"id": "a", "text": "secret"}, {"id": "b", "text": "secret"})
    api.delete("s", ids=["a"])
    api.update("s", {"expires": PAST}, ids=["b"])
    assert texts("a") == texts("b") == texts("unknown") == texts("a", "absent") == []
    api.add("s", {"id": "a", "text": "new"}, {"id": "b", "text": "new"})
    assert texts("a") == texts("b") == ["new"]


def test_neighbours_follow_the_thread_and_leave_out_the_forgotten(api):
    def around(id_, **options):
        answer = ok(api.try_memories("s", "neighbours", id=id_, **options))
        return ["".join(each["id"] for each in answer[side]) for side in ("before", "after")]

    api.add(
        "s", *({"id": id_, "text": "x", "thread": "t"} for id_ in "gfedcba"), {"id": "alone", "text": "x"}
    )
    ok(api.try_forget("s", "c"))
    assert (around("d", around=2), around("g")) == (["fe", "ba"], ["", "fedba"])
    assert around("c") == around("alone") == around("unknown") == ["", ""]


def test_a_list_takes_a_state(api):
    api.add(
        "s", *({"id": id_, "text": "x", "author": author} for id_, author in zip("abc", "AAB", strict=True))
    )
    for id_ in "bc":
        ok(api.try_forget("s", id_))
    assert api.listed("s", state="forgotten", order="id", limit=1) == ["b", "c"]
    assert api.listed("s", state="forgotten", where={"author": "A"}) == ["b"]
    assert api.listed("s", state="active", ids=["a", "b"]) == api.listed("s") == ["a"]


def test_a_summary_counts_what_can_be_seen(api):
    api.batch("s", memory("a", "old text"), memory("b", "x"), memory("c", "x"), skill("k"))
    api.add("s", {"id": "a", "text": "数据"}, "four")
    ok(api.try_forget("s", "b"))
    api.update("s", {"expires": PAST}, ids=["c"])
    summary = ok(api.http.get("/v1/scopes/s/summary"))
    assert (summary["memories"], summary["forgotten"], summary["text_bytes"]) == (2, 1, 10)
    assert summary["artifacts"] == {"topic-memory": 0, "experience": 0, "skill": 1}
    assert (summary["model"], summary["analyzer"]["name"], summary["profile"]) == (
        None,
        "standard",
        "contextual",
    )
    assert refusal(api.http.get("/v1/scopes/absent/summary"))[:2] == (404, "scope_not_found")


def test_a_summary_names_the_model_and_the_settings(hybrid_api):
    hybrid_api.add("embedded", "apples")
    hybrid_api.add("given", {"text": "apples", "vector": [1, 0]})
    ok(hybrid_api.http.put("/v1/scopes/given/settings", json={"profile": "classic", "ttl": 60}))
    embedded, given = (ok(hybrid_api.http.get(f"{scope_path(id_)}/summary")) for id_ in ("embedded", "given"))
    assert embedded["model"] == {"name": "minilm", "width": 384}
    assert (given["model"], given["profile"], given["ttl"]) == ({"name": "given", "width": 2}, "classic", 60)


def test_scopes_are_searched_by_id_and_title_in_any_case(api):
    for scope in ("Straße", "other"):
        api.add(scope, "x")
    titled = api.new_scope()
    for search, expected in (("STRASSE", ["Straße"]), (" tITL ", [titled]), ("summary", [])):
        assert [scope["scope_id"] for scope in api.pages("/v1/scopes", search=search)[0]] == expected
