"""NUL and lone surrogates, put in turn into every string of a valid request to each route that takes text."""

import json

import pytest

from tests.support import FAILURE, artifact_path, experience, memory, skill, topic

REF = {"family": "atomic-memory", "artifact_id": "a", "revision": 1}
ARTIFACTS = [
    memory("a", "text", tags=["t"], context={"thread": "t", "author": "a"}, metadata={"key": ["value"]}),
    topic("a"),
    experience("a", failure=FAILURE),
    skill("a", license="l", metadata={"key": "value"}),
]
SEARCH = {
    "query": "text",
    "mode": "hybrid",
    "fusion": {"method": "rrf", "params": {"weights": {"vector": 1}}},
}
SCOPE = {"title": "t", "summary": "s", "idempotency_key": "k", "parent_scope_id": "s"}
IN_SCOPE = {
    "memory/remember": {"kind": "k", "text": "t", "reason": "r"},
    "memory/search": {"query": "text", "tag_filter": {"tags": ["t"]}},
    "atomic-memory/search": {"query": "text", "kind": "note"},
    "atomic-memory/list": {"kind": "note", "tags": ["t"]},
    "atomic-memory/lifecycle": {"target": {"artifact": REF, "state_version": 0}, "state": "forgotten"},
    "atomic-memory/restorations": {"target": {"artifact_id": "a", "revision": 1}},
    "topic-memory/search": {"query": "detail"},
    "topic-memory/get": {"artifact": REF | {"family": "topic-memory"}},
    "skill/library": {"query": "steps", "include_deprecated": True},
    "skill/lifecycle": {"artifact_id": "a", "expected_generation": 0, "lifecycle_state": "active"},
}
REQUESTS = [
    *(("POST", "/v1/scopes/s/batch", {"artifacts": [artifact]}) for artifact in ARTIFACTS),
    *(("POST", f"/v1/{route}", body | {"scope_id": "s"}) for route, body in IN_SCOPE.items()),
    ("POST", "/v1/scopes", SCOPE | {"external_references": [{"kind": "k", "value": "v"}]}),
    (
        "POST",
        "/v1/scopes/s/artifacts/atomic-memory/search",
        SEARCH | {"filters": {"kind": "k", "tags": ["t"]}},
    ),
    ("POST", "/v1/scopes/s/artifact-tags/query", {"tags": ["t"]}),
    ("PUT", artifact_path("s", "a", "skill"), {"content": ARTIFACTS[3]["content"]}),
]


def spoiled(value, odd):
    """Copies of the value, each with one string or key lengthened or replaced."""
    if isinstance(value, str):
        yield from (odd, f"{value}{odd}x")
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from ([*value[:place], other, *value[place + 1 :]] for other in spoiled(item, odd))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield {key + odd if name == key else name: kept for name, kept in value.items()}
            yield from (value | {key: other} for other in spoiled(item, odd))


@pytest.mark.parametrize(("method", "path", "body"), REQUESTS, ids=[path for _, path, _ in REQUESTS])
def test_odd_text_is_served_or_refused(hybrid_api, method, path, body):
    def status(body):
        headers = {"content-type": "application/json", "if-match": '"revision:1"'}
        return hybrid_api.http.request(method, path, content=json.dumps(body), headers=headers).status_code

    hybrid_api.batch("s", *ARTIFACTS)
    assert status(body) in (200, 201)
    for odd in ("\0", "\ud800"):
        assert [other for other in spoiled(body, odd) if status(other) >= 500] == []
    for family in (artifact["family"] for artifact in ARTIFACTS):
        assert hybrid_api.try_search("s", "text title situation steps", family).status_code == 200
        assert hybrid_api.pages(f"/v1/scopes/s/artifacts/{family}")[0]
