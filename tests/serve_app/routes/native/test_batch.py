import hashlib
import json

import pytest

from schemas.api.artifacts import Revision
from tests.support import memory, ok, refusal

EXTRAS = {
    "tags": ["b", "A"],
    "context": {"thread": "t", "position": 0, "time": "2025-03-04T09:30:00", "author": "ops"},
    "metadata": {"n": 1, "deep": [{"a": None}]},
}


def lineage(api):
    return api.search("s", "anything", fill=True)[0]["lineage"]


def test_tags_context_and_metadata_come_back_in_the_lineage(api):
    api.batch("s", memory("a", "text", **EXTRAS))
    found = lineage(api)
    assert found["tags"] == ["A", "b"]
    assert found["context"] == EXTRAS["context"] | {"time": "2025-03-04T09:30:00Z"}
    assert found["metadata"] == EXTRAS["metadata"]


def test_a_retry_commits_nothing(api):
    artifacts = memory("a", "text", context={"thread": "t"}), memory("b", "text", **EXTRAS)
    api.batch("s", *artifacts)
    version = api.engine.store.shard_of("s").latest().version
    assert api.batch("s", *artifacts) == [1, 1]
    assert api.engine.store.shard_of("s").latest().version == version


def test_omitted_fields_stay_and_tags_alone_make_no_revision(hybrid_api):
    api = hybrid_api
    api.batch("s", memory("a", "text", **EXTRAS))
    before = lineage(api)
    assert api.batch("s", memory("a", "text", tags=["c"])) == [1]
    assert lineage(api) == before | {"tags": ["c"]}
    for mode in ("text", "vector"):
        assert api.ids("s", "text", mode=mode, filters={"tags": ["c"]}) == ["a"]
        assert api.ids("s", "text", mode=mode, filters={"tags": ["b"]}) == []

    assert api.batch("s", memory("a", "other", context={"thread": None})) == [2]
    after = lineage(api)
    assert after["artifacts"] == [{"family": "atomic-memory", "artifact_id": "a", "revision": 1}]
    assert after["sources"] != before["sources"]
    assert after["metadata"] == before["metadata"]
    assert after["context"] == {key: value for key, value in before["context"].items() if key != "thread"}


def test_true_is_not_one(api):
    api.batch("s", memory("a", "text", metadata={"n": 1}))
    assert api.batch("s", memory("a", "text", metadata={"n": True})) == [2]


def test_reading_an_artifact(api):
    api.batch("s", memory("a", "  cafe\u0301\x00 "))
    response = api.read("s", "a")
    revision = Revision.model_validate(ok(response))
    canonical = (
        '{"creation":null,"kind":"note","schema":"powercontext.atomic-memory.v1","text":"café\\u0000"}'
    )
    assert revision.content == json.loads(canonical)
    assert revision.content_digest == "sha256:" + hashlib.sha256(canonical.encode()).hexdigest()
    assert response.headers["ETag"] == '"revision:1"'
    assert api.read("s", "a", headers={"If-None-Match": '"revision:1"'}).status_code == 304
    assert refusal(api.read("s", "b"))[:2] == (404, "artifact_not_found")
    assert refusal(api.read("t", "a"))[:2] == (404, "scope_not_found")


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("bad", "path"),
    [
        (memory("good", "again"), "artifact_id"),
        *((memory(id_, "x"), "artifact_id") for id_ in ("", "..", "a/b", "a b", "é", "x" * 129, 7)),
        *((memory("b", text), "content.text") for text in (" ", "数" * 87_382, "\ud800", None)),
        (memory("b", "x", kind="\udfff"), "content.kind"),
        (memory("b", "x") | {"content": {"kind": "k", "text": "x", "creation": None}}, "content.creation"),
        (memory("b", "x") | {"content": "x"}, "content"),
        (memory("b", "x") | {"family": "recipes"}, "family"),
        (memory("b", "x", tags=["Straße", "STRASSE"]), "tags"),
        (memory("b", "x", tags=[" a"]), "tags.0"),
        (memory("b", "x", tags=None), "tags"),
        *(
            (memory("b", "x", context={"time": t}), "context.time")
            for t in ("soon", 5, "0001-01-01T00:00+08:00")
        ),
        (memory("b", "x", context={"position": 2**70}), "context.position"),
        *(
            (memory("b", "x", metadata=metadata), "metadata")
            for metadata in (
                {"a": float("nan")},
                {"a": 2**70},
                {"a": "\ud800"},
                {"a": "x" * 2**20},
                nested(33),
                [],
            )
        ),
    ],
)
def test_a_bad_artifact_is_named_and_nothing_is_written(api, bad, path):
    body = json.dumps({"artifacts": [memory("good", "fine", metadata=nested(32)), bad]})
    response = api.http.post("/v1/scopes/s/batch", content=body, headers={"content-type": "application/json"})
    assert refusal(response) == (422, "invalid_request", f"artifacts.1.{path}")
    assert api.try_search("s", "fine").status_code == 404


def test_a_batch_holds_up_to_a_thousand(api):
    artifacts = [memory(str(number), "text") for number in range(1001)]
    assert refusal(api.try_batch("s", *artifacts))[2] == "artifacts"
    assert api.batch("s", *artifacts[:1000]) == [1] * 1000


@pytest.mark.parametrize("scope", ["x" * 257, "a\nb", "a\x85"])
def test_a_bad_scope_id_is_refused(api, scope):
    assert refusal(api.try_batch(scope, memory("a", "text"))) == (422, "invalid_request", "scope_id")


def test_creating_a_scope_is_idempotent(open_api):
    body = {
        "title": "T",
        "summary": "S",
        "idempotency_key": "k",
        "external_references": [{"kind": "a", "value": "b"}],
    }
    first, second = open_api().http, open_api().http
    scope = ok(first.post("/v1/scopes", json=body), 201)
    assert (
        ok(second.post("/v1/scopes", json=body), 201)
        == scope
        == ok(second.get(f"/v1/scopes/{scope['scope_id']}"))
    )
    assert refusal(second.post("/v1/scopes", json=body | {"title": "U"}))[:2] == (
        409,
        "scope_idempotency_conflict",
    )
    orphan = body | {"idempotency_key": "other", "parent_scope_id": "absent"}
    assert refusal(second.post("/v1/scopes", json=orphan))[:2] == (404, "scope_not_found")


@pytest.mark.parametrize("time", ["2025-03-04T09:30:00+08:00", "2025-03-04T09:30:00+00:00:30"])
def test_a_time_keeps_its_zone(api, time):
    api.batch("s", memory("a", "text", context={"time": time}))
    assert lineage(api)["context"] == {"time": time}


def test_the_retired_family_has_its_own_code(api):
    response = api.try_batch("s", memory("a", "text") | {"family": "memory"})
    assert refusal(response)[:2] == (422, "legacy_memory_operation_unsupported")
