"""Creating and replacing artifacts, their history and their tags."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import artifact_path, experience, memory, ok, refusal, scope_path, skill, topic

A = artifact_path("s", "a")
FIRST = '"revision:1"'


def note(text):
    return {"kind": "note", "text": text}


@pytest.mark.parametrize("artifact", [memory("", "x"), topic(""), experience(""), skill("")])
def test_a_created_artifact_is_at_its_location(api, artifact):
    api.batch("René ?#%", memory("a", "text"))
    body = {key: artifact[key] for key in ("family", "content")}
    response = api.http.post(scope_path("René ?#%") + "/artifacts", json=body)
    read = api.http.get(response.headers["Location"])
    assert ok(read).items() >= ok(response, 201).items()
    assert read.json()["content"].items() >= artifact["content"].items()
    assert response.headers["ETag"] == read.headers["ETag"] == FIRST
    assert refusal(api.http.post(scope_path("absent") + "/artifacts", json=body))[:2] == (
        404,
        "scope_not_found",
    )


def test_a_replace_needs_the_head_s_etag_and_always_adds_a_revision(api):
    api.batch("s", memory("a", "apples", tags=["kept"], metadata={"kept": 1}))
    assert refusal(api.put(A, None, content=note("pears")))[:2] == (428, "precondition_required")
    for stale in ("*", "revision:1", '"revision:2"', 'W/"revision:1"'):
        assert refusal(api.put(A, stale, content=note("pears")))[:2] == (412, "revision_conflict")
    response = api.put(A, FIRST, content=note("apples"))
    assert (ok(response)["revision"], response.headers["ETag"]) == (2, '"revision:2"')
    assert [parent["revision"] for parent in response.json()["artifacts"]] == [1]
    (found,) = api.search("s", "apples")
    assert (found["revision"], found["lineage"]["tags"], found["lineage"]["metadata"]) == (
        2,
        ["kept"],
        {"kept": 1},
    )


def test_what_a_replace_refuses(api):
    api.batch("s", memory("a", "apples"))
    assert refusal(api.put(A, FIRST, content=note(" "))) == (422, "invalid_request", "content.text")
    assert refusal(api.put(A, None, content=[])) == (422, "invalid_request", "content")
    assert refusal(api.put(A, FIRST, content=note("x"), reason="why"))[::2] == (422, "reason")
    assert refusal(api.put(A + "b", FIRST, content=note("x")))[:2] == (404, "artifact_not_found")
    retired = api.put(artifact_path("s", "a", "memory"), FIRST, content=note("x"))
    assert refusal(retired)[:2] == (422, "legacy_memory_operation_unsupported")


@pytest.mark.parametrize("suffix", ["", "/tags"])
def test_of_racing_replaces_with_one_etag_exactly_one_wins(open_api, suffix):
    replicas = [open_api(), open_api()]
    replicas[0].batch("s", memory("a", "first"))
    for round_ in range(10):
        etag = replicas[0].http.get(A + suffix).headers["ETag"]
        texts = [f"{round_}-{racer}" for racer in range(4)]

        def race(replica, text, etag=etag):
            return replica.put(A + suffix, etag, **({"tags": [text]} if suffix else {"content": note(text)}))

        with ThreadPoolExecutor(4) as pool:
            responses = sorted(pool.map(race, replicas * 2, texts), key=lambda response: response.status_code)
        assert [response.status_code for response in responses] == [200, 412, 412, 412]
        assert [replica.http.get(A + suffix).json() for replica in replicas] == [responses[0].json()] * 2


@pytest.mark.parametrize("artifact_id", ["a", "it's\"%_\\`"])
def test_every_revision_stays_readable(api, artifact_id):
    path = artifact_path("s", artifact_id)
    for number in range(1, 6):
        api.batch(
            "s", memory(artifact_id, f"text {number}"), memory("b", f"other {number}"), topic(artifact_id)
        )
        api.batch("t", memory(artifact_id, f"foreign {number}"))
    assert [ok(api.http.get(f"{path}/revisions/{n}"))["content"]["text"] for n in (1, 5)] == [
        "text 1",
        "text 5",
    ]
    assert refusal(api.http.get(f"{path}/revisions/{10**30}"))[:2] == (404, "artifact_not_found")
    assert refusal(api.http.get(f"{path}/revisions/0")) == (422, "invalid_request", "revision")
    pages = api.pages(f"{path}/revisions", limit=2)
    assert [[item["revision"] for item in page] for page in pages] == [[5, 4], [3, 2], [1]]
    assert pages[-1][0]["content_digest"] == ok(api.http.get(f"{path}/revisions/1"))["content_digest"]


@pytest.mark.parametrize(
    ("make", "of_replace", "of_return"), [(topic, [1], [2, 1]), (experience, [], []), (skill, [], [])]
)
def test_a_return_to_an_earlier_revision_is_recorded(api, make, of_replace, of_return):
    def parents(revision):
        return [parent["revision"] for parent in revision["artifacts"]]

    def go_back(etag='"revision:2"', content=None, **facts):
        return api.put(path, etag, content=content or old["content"], **facts)

    old, new = make("a", "old"), make("a", "new")
    path = artifact_path("s", "a", old["family"])
    api.batch("s", old)
    assert parents(ok(api.put(path, FIRST, content=new["content"]))) == of_replace
    assert refusal(go_back(restored_from_revision=1))[::2] == (422, "reason")
    assert refusal(go_back(reason="why"))[::2] == (422, "restored_from_revision")
    for number, path_at_fault in (
        (1, "content"),
        (2, "restored_from_revision"),
        (3, "restored_from_revision"),
    ):
        facts = {"content": new["content"], "restored_from_revision": number, "reason": "why"}
        assert refusal(go_back(**facts))[::2] == (422, path_at_fault)
        assert refusal(go_back(FIRST, **facts))[:2] == (412, "revision_conflict")
    head = ok(go_back(restored_from_revision=1, reason="why"))
    assert (head["restored_from_revision"], head["reason"], parents(head)) == (1, "why", of_return)


@pytest.mark.parametrize(
    ("family", "listed", "read"),
    [
        ("profile", 200, (404, "artifact_not_found")),
        ("memory", 422, (422, "legacy_memory_operation_unsupported")),
        ("unknown", 422, (422, "invalid_request")),
    ],
)
def test_reading_a_family_that_is_not_ours(api, family, listed, read):
    api.batch("s", memory("a", "apples"))
    assert ok(api.http.get(f"{scope_path('s')}/artifacts/{family}"), listed).get("items", []) == []
    for suffix in ("", "/tags", "/revisions", "/revisions/1"):
        assert refusal(api.http.get(artifact_path("s", "a", family) + suffix))[:2] == read


def test_a_topic_is_read_by_its_reference(api):
    api.batch("s", topic("a", detail="old"))
    api.batch("s", topic("a", detail="new"))
    ref = {"family": "topic-memory", "artifact_id": "a", "revision": 1}
    read = ok(api.post("topic-memory/get", scope_id="s", artifact=ref))
    assert (read["artifact"], read["detail"], read["source_refs"][0]["name"]) == (ref, "old", "content")
    other = api.post("topic-memory/get", scope_id="s", artifact=ref | {"family": "skill"})
    assert refusal(other) == (422, "invalid_request", "artifact.family")


def test_tags_have_their_own_etag_and_make_no_revision(api):
    api.batch("s", memory("a", "apples"), memory("b", "apples"))
    etag = api.http.get(A + "/tags").headers["ETag"]
    assert api.http.get(A + "/tags", headers={"If-None-Match": etag}).status_code == 304
    assert refusal(api.put(A + "/tags", None, tags=[]))[:2] == (428, "precondition_required")
    assert refusal(api.put(A + "/tags", etag, tags=["Straße", "STRASSE"]))[::2] == (422, "tags")
    tagged = ok(api.put(A + "/tags", etag, tags=["b", "C", "A"]))
    canonical = json.dumps({"tags": ["A", "b", "C"]}, separators=(",", ":")).encode()
    assert (tagged["tags"], tagged["tag_digest"]) == (
        ["A", "b", "C"],
        f"sha256:{hashlib.sha256(canonical).hexdigest()}",
    )
    for path in (A, artifact_path("s", "b")):
        assert refusal(api.put(path + "/tags", etag, tags=[]))[:2] == (412, "tag_precondition_failed")
    assert [
        (r["artifact_id"], r["revision"]) for r in api.search("s", "apples", filters={"tags": ["c"]})
    ] == [("a", 1)]
