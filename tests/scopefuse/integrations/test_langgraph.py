"""The LangGraph store, against a server over HTTP."""

import asyncio
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp

from scopefuse import AccessError, AsyncClient, Client, InvalidRequestError
from scopefuse.integrations.connection import Connection
from scopefuse.integrations.langgraph import ScopefuseStore, naming, writing
from scopefuse.integrations.langgraph.items import Stored
from tests.support import ok, on_a_port

ADA, BOB = ("users", "ada"), ("users", "bob")
LONG = "长" * 300


@pytest.fixture(scope="module")
def requests():
    return []


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def api(data, minilm, requests):
    def noting(app):
        async def note(scope, receive, send):
            requests.append(scope.get("path"))
            await app(scope, receive, send)

        return note

    with on_a_port(data, [minilm], noting) as api:
        yield api


@pytest.fixture
def client(api):
    with Client(api.url) as client:
        yield client


@pytest.fixture
def name():
    return uuid.uuid4().hex[:8]


@pytest.fixture
def store(client, name):
    return ScopefuseStore(client, name=name)


def keys(items):
    return [item.key for item in items]


def scored(items):
    return [item.key for item in items if item.score is not None]


namespaces = st.lists(st.text(" +,-./02AF~\x7f\x9f\xa0长", max_size=3), max_size=3).map(tuple)


@given(namespaces, namespaces)
def test_scopes_spell_their_namespaces_and_sort_and_nest_as_those_do(first, second):
    one, other = naming.scope_of("s", first), naming.scope_of("s", second)
    assert naming.spelled_namespace(one) == first
    assert (one < other, other.startswith(one)) == (first < second, second[: len(first)] == first)


def test_the_names_of_stored_items_stay_as_released(client):
    assert ScopefuseStore(client).scope_of(("users", "a/b c", "团队")) == "langgraph+users+a.2Fb,20c+团队+"
    assert naming.scope_of("langgraph", (LONG,))[160:192] == "7135d709c8dee7600b238230e1493fca"
    assert naming.id_of(ADA, "seat") == "5f64dfbd35d1890c1fac3560985aa6b9"


def test_labels_and_keys_that_look_alike_stay_apart(store):
    texts = ["ada", "Ada", " ada", "ada ", "é", "e\u0301", "a/b", "a+b", "a,2Bb", "%2F", "*", "\n", "\u3000"]
    texts += ["ada@example.com", "..", LONG + "a" + LONG, LONG + "b" + LONG, "?#&", "😀", "\0", ""]
    places = [((text,), "k") for text in texts] + [(("a", "b"), text) for text in texts]
    store.batch(PutOp(*place, {"n": n}, index=False) for n, place in enumerate(places))
    items = store.batch(GetOp(*place) for place in places)
    assert [(i.namespace, i.key, i.value["n"]) for i in items] == [(*p, n) for n, p in enumerate(places)]
    assert store.list_namespaces() == sorted({namespace for namespace, _ in places})


@pytest.mark.parametrize(
    "value",
    [
        {},
        {"text": "  e\u0301\r\n\0 ", "blank": " ", "none": None, "": {"a.b": [[], {}, [None]]}},
        {"z": 1, "a": 1.0, "true": True, "wide": 2**63 + 1, "tiny": 5e-324, "$eq": -0.0},
        {"page": "word " * 200_000},
    ],
)
def test_a_value_comes_back_as_it_was(store, value):
    store.put(ADA, "k", {"old": 1})
    store.put(ADA, "k", value, index=False if "page" in value else None)
    assert repr(store.get(ADA, "k").value) == repr(store.search(ADA, query="text")[0].value) == repr(value)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ({"n": float("nan")}, "value.n"),
        ({"n": 10**30}, "'k' cannot be stored"),
        ({"raw": b"x"}, "value.raw: JSON cannot hold a bytes"),
        ({"text": "\ud800"}, "surrogate"),
        ({"page": "x" * 2**20}, "'k' cannot be stored.*at most 1048576 bytes"),
        ("text", "must be a dictionary"),
    ],
)
def test_a_value_that_cannot_be_kept_is_refused_and_the_old_one_stays(store, value, reason):
    store.put(ADA, "k", {"old": 1})
    with pytest.raises(InvalidRequestError, match=reason):
        store.put(ADA, "k", value)
    assert store.get(ADA, "k").value == {"old": 1}


def test_an_item_that_an_agent_forgot_is_gone_until_it_is_put_again(api, store):
    store.put(ADA, "k", {"old": 1})
    ok(api.try_forget(store.scope_of(ADA), naming.id_of(ADA, "k")))
    assert (store.get(ADA, "k"), store.search(ADA)) == (None, [])
    store.put(ADA, "k", {"new": 1})
    assert store.get(ADA, "k").value == {"new": 1}


def test_other_mistakes_are_named(client, store):
    for parameter, call in {
        "namespace": lambda: store.put("ada", "k", {}),
        "index": lambda: store.put(ADA, "k", {}, index="text"),
        "ttl": lambda: store.put(ADA, "k", {}, ttl=0),
        "offset": lambda: store.search(ADA, offset=-1),
        "query": lambda: store.search(ADA, query=[{"type": "text", "text": "Hello"}]),
        "filter.a.b.$in": lambda: store.search(ADA, filter={"a": {"b": {"$in": [1]}}}),
        "index.embed": lambda: ScopefuseStore(client, index={"embed": "openai:text-embedding-3-small"}),
    }.items():
        with pytest.raises(InvalidRequestError) as refused:
            call()
        assert refused.value.parameter == parameter


def test_a_query_finds_the_chosen_fields_by_words_and_meaning(client, name):
    store = ScopefuseStore(client, name=name, index={"fields": ["text"]})
    store.put(ADA, "hidden", {"text": "Which food must Ada avoid?"}, index=False)
    store.put(ADA, "fieldless", {"note": "Which food must Ada avoid?"})
    store.put(ADA, "seat", {"text": "Ada wants an aisle seat.", "note": "food to avoid"})
    store.put(ADA, "nuts", {"text": "Ada is allergic to peanuts."})
    store.put(ADA, "db", {"text": "x", "log": [{"lines": ["a\n数据库迁移"]}]}, index=["log[*].lines"])
    found = store.search(ADA, query="Which food must Ada avoid?")
    assert (scored(found)[0], keys(found)[-2:]) == ("nuts", ["hidden", "fieldless"])
    assert scored(found) == ["nuts", "seat", "db"]
    assert scored(store.search(ADA, query="数据库", limit=1)) == ["db"]
    store.put(ADA, "nuts", {"text": "Ada is allergic to peanuts."}, index=False)
    assert "nuts" not in scored(store.search(ADA, query="peanuts " * 2000))


def test_by_default_a_query_searches_the_whole_value(store):
    store.put(ADA, "seat", {"travel": {"seat": "aisle"}})
    store.put(ADA, "food", {"likes": ["line one\npizza", "sushi"]})
    store.put(ADA, "work", {"job": "plumber"})
    for query, key in {"pizza": "food", "I am hungry": "food", "travel": "seat"}.items():
        assert scored(store.search(ADA, query=query, limit=1)) == [key]


def test_pages_go_past_those_of_the_api_and_join_up(store, monkeypatch):
    monkeypatch.setattr("scopefuse.client.operations.reading.PAGE", 40)
    everything = [str(n) for n in range(150)]
    store.batch(
        PutOp(ADA, key, {"text": f"note {int(key) % 50}", "odd": [int(key) % 2]}) for key in everything
    )
    assert keys(store.search(ADA, limit=10**6, offset=45)) == everything[45:]
    assert keys(store.search(ADA, filter={"odd": {"$ne": [0]}}, offset=60)) == everything[121:141:2]
    ranked = store.search(ADA, query="note 7", limit=10**6)
    assert sorted(scored(ranked)) == sorted(everything) and set(keys(ranked[:3])) == {"7", "57", "107"}
    assert [item.score for item in ranked] == sorted((item.score for item in ranked), reverse=True)
    pages = [store.search(ADA, query="note 7", limit=17, offset=start) for start in range(0, 150, 17)]
    assert [key for page in pages for key in keys(page)] == keys(ranked)


def test_many_tenants_are_ranked_together_and_listed_only_as_far_as_needed(store, requests):
    tenants = [("users", f"{n:02}", "notes") for n in range(50)]
    store.batch(
        PutOp(tenant, "k", {"text": f"Invoice {n} was paid.", "n": n}) for n, tenant in enumerate(tenants)
    )
    store.put(tenants[37], "nuts", {"text": "I am allergic to peanuts."})
    store.put(("zoo", "keys"), "k", {})
    ranked = store.search(("users",), query="Which food must I avoid?", limit=60)
    assert (ranked[0].namespace, ranked[0].key, len(scored(ranked))) == (tenants[37], "nuts", 51)
    page = store.search(("users",), query="Which food must I avoid?", limit=5, offset=14)
    assert page == ranked[14:19]
    for call, expected, most_requests in [
        (lambda: store.list_namespaces(limit=3), tenants[:3], 2),
        (lambda: store.list_namespaces(max_depth=1), [("users",), ("zoo",)], 4),
        (lambda: store.list_namespaces(suffix=("keys",)), [("zoo", "keys")], 2),
        (lambda: [item.namespace for item in store.search((), filter={"n": 45})], [tenants[45]], 7),
        (lambda: [item.namespace for item in store.search((), offset=30, limit=1)], [tenants[30]], 5),
    ]:
        requests.clear()
        assert (call(), len(requests) <= most_requests) == (expected, True), requests


def test_scopes_and_memories_that_it_did_not_write_are_left_alone(client, store, name):
    store.put(ADA, "k", {"text": "mine"})
    other = ScopefuseStore(client, name=f"{name}+users")
    other.put(("ada",), "k", {"text": "theirs"})
    for scope in (f"{name}+", f"{name}+x", f"{name}+a,41+", f"{name}+".ljust(256, "x"), store.scope_of(ADA)):
        client.add(scope, "mine too")
    client.add(store.scope_of(BOB), "mine too", vector=[1, 0])
    assert store.list_namespaces() == [ADA]
    for query in (None, "mine"):
        assert [item.value for item in store.search((), query=query)] == [{"text": "mine"}]


def test_a_put_keeps_the_time_of_creation(store):
    store.put(ADA, "k", {})
    first = store.get(ADA, "k")
    store.put(ADA, "k", {})
    second = store.get(ADA, "k")
    assert first.created_at == first.updated_at == second.created_at < second.updated_at <= datetime.now(UTC)


def test_reads_that_overlap_refresh_an_item_once(client, name):
    (store := ScopefuseStore(client, name=name)).put(ADA, "k", {"text": "tea"}, ttl=30)
    (memory,) = client.list(scope := store.scope_of(ADA))
    for _ in range(3):
        Connection(client).run(writing.refresh(name, [Stored(ADA, memory)]))
    assert client.get(scope, memory.id).revision == 2


def test_a_ttl_is_in_minutes_and_starts_again_when_the_item_is_read(client, name):
    store = ScopefuseStore(client, name=name, ttl={"default_ttl": 30})
    idle = ScopefuseStore(client, name=name, ttl={"refresh_on_read": False})

    def expiry():
        (memory,) = client.list(store.scope_of(ADA))
        return memory.expires

    store.put(ADA, "k", {"text": "tea"})
    assert timedelta(minutes=29) < expiry() - datetime.now(UTC) < timedelta(minutes=30)
    item = idle.get(ADA, "k")
    for read, refreshes in [
        (lambda: store.get(ADA, "k"), True),
        (lambda: store.search(ADA)[0], True),
        (lambda: store.search((), query="tea")[0], True),
        (lambda: store.get(ADA, "k", refresh_ttl=False), False),
        (lambda: idle.search(ADA)[0], False),
        (lambda: idle.get(ADA, "k", refresh_ttl=True), True),
    ]:
        before = expiry()
        assert read() == item  # its times too
        assert (expiry() > before) == refreshes
    store.put(ADA, "k", {"text": "tea"}, ttl=None)
    assert (store.get(ADA, "k").value, expiry()) == ({"text": "tea"}, None)


def test_an_expired_item_is_gone_with_its_namespace(store):
    store.put(ADA, "k", {"text": "tea"}, ttl=0.001)
    time.sleep(0.06)
    assert (store.get(ADA, "k"), store.search(ADA, query="tea"), store.list_namespaces()) == (None, [], [])


def test_either_client_serves_both_kinds_of_call(api, name):
    async def use(client):
        store = ScopefuseStore(client, name=name)
        await store.aput(ADA, "k", {"n": 1})
        read = store.batch([PutOp(ADA, "k", None), SearchOp(ADA)])[1]
        return keys(read), await store.aget(ADA, "k")

    async def use_both():
        async with AsyncClient(api.url) as asynchronous:
            with Client(api.url) as blocking:
                return await use(asynchronous), await use(blocking)

    assert asyncio.run(use_both()) == ((["k"], None),) * 2


def test_a_tenant_has_its_own_key_and_its_own_erasure(api, data, minilm, client, store, name):
    prefs, sibling = (*ADA, "prefs"), ("users", "ada2")
    for namespace in (ADA, prefs, sibling, BOB, (LONG, "a"), (LONG, "b")):
        store.put(namespace, "k", {"text": "tea"}, ttl=5)
    with on_a_port(data, [minilm], auth=True) as guarded:

        def with_key(**reach):
            return ScopefuseStore(
                Client(guarded.url, token=ok(api.post("keys", **reach), 201)["token"]), name=name
            )

        writer = with_key(scope_prefix=store.scope_of(ADA), write=True)
        writer.put(prefs, "k", {"text": "green tea"}, ttl=5)
        assert [item.namespace for item in writer.search(("users",))] == [ADA, prefs]
        assert writer.search((*ADA, "none")) == writer.list_namespaces(prefix=("users",), suffix=("x",)) == []
        reader = with_key(scopes=[store.scope_of(prefs), store.scope_of((LONG, "a"))])
        assert keys([reader.get(prefs, "k"), *reader.search(ADA, query="tea")]) == ["k", "k"]
        for limited in (writer, reader):
            for foreign in (BOB, sibling, ("users", "nobody"), (LONG, "b")):
                for op in (
                    GetOp(foreign, "k"),
                    SearchOp(foreign),
                    SearchOp(foreign, query="tea"),
                    ListNamespacesOp((MatchCondition("prefix", foreign),)),
                    PutOp(foreign, "k", {}),
                    PutOp(foreign, "k", None),
                ):
                    with pytest.raises(AccessError):
                        limited.batch([op])
    client.erase_scope(store.scope_of(BOB))
    assert store.list_namespaces(prefix=("users",)) == [ADA, prefs, sibling]
