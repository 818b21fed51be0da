"""The paged routes, and their cursors."""

import pytest

from cluster.catalog.directory import Directory
from serve_app.http import paging
from tests.support import memory, ok, refusal, skill, topic

MEMORIES = "/v1/scopes/s/artifacts/atomic-memory"


def ids(pages, *path):
    def dig(value):
        for key in path:
            value = value[key]
        return value

    return [[dig(item) for item in page] for page in pages]


def test_artifacts_are_listed_by_id_in_any_state(api):
    api.batch("s", *(memory(name, "x", tags=[name, "all"]) for name in "cadb"))
    ok(api.try_forget("s", "a"))
    assert ids(api.pages(MEMORIES, limit=2), "artifact_id") == [["a", "b"], ["c", "d"]]
    assert ids(api.pages(MEMORIES, tag=["C", "all"]), "artifact_id") == [["c"]]
    assert ids(api.pages(MEMORIES, tag=["a", "d"], tag_match="any", limit=1), "artifact_id") == [["a"], ["d"]]


def test_a_write_between_pages_neither_repeats_nor_skips(api):
    api.batch("s", *(memory(name, "x") for name in "bdf"))
    cursor = ok(api.http.get(MEMORIES, params={"limit": 2}))["next_cursor"]
    api.batch("s", *(memory(name, "y") for name in "ade"))
    assert ids(api.pages(MEMORIES, cursor=cursor), "artifact_id") == [["e", "f"]]


def test_topics_are_listed_newest_first_with_their_headings(api):
    for name in ("a", "c", "b"):
        api.batch("s", topic(name, title=name.upper()))
    pages = api.pages("/v1/scopes/s/artifacts/topic-memory", limit=2)
    assert ids(pages, "title") == [["B", "C"], ["A"]]
    assert (pages[0][0]["source_count"], "content" in pages[0][0]) == (1, False)


def test_memories_are_listed_by_state_kind_and_tags(api):
    def listed(**options):
        return ids(
            api.pages("/v1/atomic-memory/list", body={"scope_id": "s", **options}), "artifact", "artifact_id"
        )

    api.batch("s", memory("a", "x"), memory("b", "x", "fact"), memory("c", "x", tags=["t"]))
    ok(api.try_forget("s", "a"))
    assert listed(limit=1, cursor=None) == [["b"], ["c"]]
    assert listed(states=["forgotten", "merged"]) == [["a"]]
    assert (listed(kind="fact"), listed(tags=["T"])) == ([["b"]], [["c"]])
    for field in ("states", "tags"):
        assert refusal(api.post("atomic-memory/list", scope_id="s", **{field: []}))[::2] == (422, field)


def test_a_tag_query_spans_the_families(api):
    def queried(**options):
        pages = api.pages("/v1/scopes/s/artifact-tags/query", body={"tags": ["t"], **options})
        return ids(pages, "reference", "artifact_id")

    tagged = memory("m1", "x"), memory("m2", "x"), memory("m3", "x"), skill("k"), topic("a")
    api.batch("s", memory("untagged", "x"), *(artifact | {"tags": ["T"]} for artifact in tagged))
    ok(api.try_forget("s", "m1"))
    assert queried(limit=1) == [["m2"], ["m3"], ["k"], ["a"]]
    assert queried(include_inactive=True, families=["atomic-memory", "prompt"]) == [["m1", "m2", "m3"]]
    for retired in ({"target_types": ["memory_entry"]}, {"families": ["memory"]}):
        response = api.post("scopes/s/artifact-tags/query", tags=["t"], **retired)
        assert refusal(response)[:2] == (422, "legacy_memory_operation_unsupported")


def test_scopes_are_listed_across_shards_and_processes(open_api):
    api, other = open_api(), open_api()
    assert api.pages("/v1/scopes") == [[]]
    names = [f"scope {number}" for number in range(7)]
    for count, name in enumerate(reversed(names), 1):
        other.batch(name, memory("a", "x"))
        assert ids(api.pages("/v1/scopes"), "scope_id") == [names[-count:]]
    assert ids(api.pages("/v1/scopes", limit=3), "scope_id") == [names[:3], names[3:6], names[6:]]


def test_a_prefix_lists_its_scopes_within_what_the_key_opens(api, open_api):
    names = ["A:1", "a", "a*", "a:", "a:1", "a:10", "a:2", "a:\U0010ffff", "a;", "b 1", "b:1", "团队"]
    for name in names:
        api.batch(name, memory("a", "x"))
    guarded = open_api(auth=True)
    for reach, opened in (
        ({"all_scopes": True}, names),
        ({"scopes": ["a:1", "a:absent", "b:1"]}, ["a:1", "b:1"]),
        ({"scope_prefix": "a:"}, names[3:8]),
        ({"scope_prefix": "a:1", "scopes": ["A:1", "a:10", "a:2", "团队"]}, ["A:1", *names[4:7], "团队"]),
    ):
        guarded.http.headers["authorization"] = f"Bearer {ok(api.post('keys', **reach), 201)['token']}"
        for prefix in ("", "a", "a*", "a:", "a:1", "a:10", "a:100", "A", "b ", "团", "z"):
            pages = ids(guarded.pages("/v1/scopes", prefix=prefix, limit=2), "scope_id")
            listed = [name for page in pages for name in page]
            assert listed == [name for name in opened if name.startswith(prefix)], (reach, prefix)


def test_scopes_are_listed_after_any_text(api):
    for name in ("a1", "a2", "a3", "b1"):
        api.batch(name, memory("a", "x"))
    assert ids(api.pages("/v1/scopes", after="a1", limit=2), "scope_id") == [["a2", "a3"], ["b1"]]
    assert ids(api.pages("/v1/scopes", prefix="a", after="a25"), "scope_id") == [["a3"]]


def test_a_prefix_joins_the_other_filters_and_binds_the_cursor(api):
    for name in ("a1", "a2", "b2"):
        api.batch(name, memory("a", "x"))
    assert ids(api.pages("/v1/scopes", prefix="a", query="2", query_field="scope_id"), "scope_id") == [["a2"]]
    cursor = ok(api.http.get("/v1/scopes", params={"prefix": "a", "limit": 1}))["next_cursor"]
    assert (
        refusal(api.http.get("/v1/scopes", params={"prefix": "b", "cursor": cursor}))[1] == "invalid_cursor"
    )
    for bad in ("a/", "a\n", "x" * 257):
        assert refusal(api.http.get("/v1/scopes", params={"prefix": bad})) == (
            422,
            "invalid_request",
            "prefix",
        )


def test_a_prefix_is_sought_and_not_walked_to(api, monkeypatch):
    looked_at = set()

    class Watched(list):
        def __getitem__(self, number):
            looked_at.add(id_ := super().__getitem__(number))
            return id_

        def __iter__(self):
            return map(self.__getitem__, range(len(self)))

    def among_many(directory, table, real=Directory._scopes_in):
        scopes = real(directory, table)
        others = [f"{letter}{number}" for letter in "az" for number in range(5000)]
        return scopes._replace(sorted_ids=Watched(sorted([*scopes.sorted_ids, *others])))

    api.batch("m:1", memory("a", "x"))
    monkeypatch.setattr(Directory, "_scopes_in", among_many)
    assert ids(api.pages("/v1/scopes", prefix="m:"), "scope_id") == [["m:1"]]
    assert 0 < len(looked_at) < 100


def test_scopes_are_filtered(api):
    parent = api.new_scope()
    child = {"title": "Child", "summary": "About", "idempotency_key": "k", "parent_scope_id": parent}
    ok(api.post("scopes", external_references=[{"kind": "repo", "value": "acme/app"}], **child), 201)
    for filters in (
        {"parent_scope_id": parent},
        {"external_reference_kind": "repo"},
        {"query": "acme/", "query_field": "external_reference_value"},
        {"query": " Chi ", "query_field": "title"},
    ):
        assert ids(api.pages("/v1/scopes", **filters), "title") == [["Child"]]
    for filters in (
        {"query": "Chi", "query_field": "summary"},
        {"query": "chi", "query_field": "title"},
        {"query": "Chi", "query_field": "binding_external_id"},
        {"binding_kind": "repo"},
        {"binding_integration": "repo"},
    ):
        assert api.pages("/v1/scopes", **filters) == [[]]
    for half in ({"query": "Chi"}, {"query_field": "title"}):
        assert refusal(api.http.get("/v1/scopes", params=half)) == (422, "invalid_request", "query")


def test_a_scope_s_references_are_distinct_and_its_texts_trimmed(api):
    def create(**fields):
        return api.post("scopes", **{"title": "T", "summary": "S", "idempotency_key": "k", **fields})

    others = sorted([api.new_scope("one"), api.new_scope("two")])
    for field, value in (
        ("context_references", others * 2),
        ("external_references", [{"kind": "repo", "value": "acme"}] * 2),
        ("title", " T"),
        ("summary", "S "),
        ("idempotency_key", " k"),
    ):
        assert refusal(create(**{field: value})) == (422, "invalid_request", field)
    created = ok(create(context_references=others[::-1]), 201)
    assert (created["context_references"], created) == (others, ok(create(context_references=others), 201))


def test_a_cursor_belongs_to_its_query_and_lasts_an_hour(api, monkeypatch):
    for scope in "st":
        api.batch(scope, memory("a", "x"), memory("b", "x"))
    cursor = ok(api.http.get(MEMORIES, params={"limit": 1}))["next_cursor"]
    for path, params in (
        (MEMORIES, {"cursor": cursor[:-2]}),
        (MEMORIES, {"cursor": "游标"}),
        (MEMORIES, {"cursor": cursor, "tag": "t"}),
        (MEMORIES + "/a/revisions", {"cursor": cursor}),
        ("/v1/scopes/s/artifacts/skill", {"cursor": cursor}),
        ("/v1/scopes/t/artifacts/atomic-memory", {"cursor": cursor}),
    ):
        assert refusal(api.http.get(path, params=params))[:2] == (400, "invalid_cursor")
    monkeypatch.setattr(paging, "CURSOR_SECONDS", -1)
    assert refusal(api.http.get(MEMORIES, params={"cursor": cursor}))[:2] == (410, "cursor_expired")


@pytest.mark.parametrize(
    ("query", "path"),
    [
        ("limit=0", "limit"),
        ("limit=101", "limit"),
        ("limit=x", "limit"),
        ("tag_match=any", "tag_match"),
        ("x=1", "x"),
    ],
)
def test_a_bad_query_parameter_is_named(api, query, path):
    api.batch("s", memory("a", "x"))
    assert refusal(api.http.get(f"{MEMORIES}?{query}")) == (422, "invalid_request", path)
