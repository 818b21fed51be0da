"""Every route with every kind of key. What each route needs is written here, not read from the app."""

import re
import time

import pytest
from fastapi.routing import iter_route_contexts

from tests.support import api_without_ray, memory, ok, refusal

S = "/v1/scopes/{scope_id}"
A = S + "/artifacts/{family}/{artifact_id}"

ROUTES = {
    "public": ["GET /health/live", "GET /health/ready"],
    "key": ["GET /v1/capabilities", "GET /v1/profiles", "GET /v1/scopes"],
    "read": [
        f"GET {S}",
        f"GET {S}/settings",
        f"POST {S}/feedback",
        f"POST {S}/warm",
        f"POST {S}/mcp",
        f"POST {S}/memories/search",
        f"POST {S}/memories/list",
        f"POST {S}/memories/count",
        f"POST {S}/memories/history",
        f"POST {S}/memories/neighbours",
        f"GET {S}/summary",
        f"POST {S}/artifacts/{{family}}/search",
        f"GET {S}/artifacts/{{family}}",
        f"POST {S}/artifact-tags/query",
        f"GET {A}",
        f"GET {A}/revisions",
        f"GET {A}/revisions/{{revision}}",
        f"GET {A}/tags",
        f"GET {S}/artifacts/atomic-memory/{{artifact_id}}/state",
        "POST /v1/atomic-memory/search",
        "POST /v1/atomic-memory/list",
        "POST /v1/memory/search",
        "POST /v1/topic-memory/search",
        "POST /v1/topic-memory/get",
        "POST /v1/skill/library",
    ],
    "write": [
        f"POST {S}/memories",
        f"POST {S}/memories/update",
        f"POST {S}/memories/delete",
        f"POST {S}/batch",
        f"POST {S}/artifacts",
        f"PUT {A}",
        f"DELETE {A}",
        f"PUT {A}/tags",
        "POST /v1/memory/remember",
        "POST /v1/atomic-memory/lifecycle",
        "POST /v1/atomic-memory/restorations",
        "POST /v1/skill/lifecycle",
    ],
    "admin": [
        "POST /v1/scopes",
        f"DELETE {S}",
        "GET /metrics",
        f"PUT {S}/settings",
        "POST /v1/keys",
        "GET /v1/keys",
        "DELETE /v1/keys/{key_id}",
    ],
}
NEEDED = {route: permission for permission, routes in ROUTES.items() for route in routes}
DOCUMENTS = re.compile(r"/|/openapi\.json|/(docs|console)(/.*)?")

# Each kind of key: how it is asked for, and what it may do to the scope "mine".
KEYS = {
    "read": ({"scopes": ["mine"]}, {"key", "read"}),
    "write": ({"scopes": ["mine"], "write": True}, {"key", "read", "write"}),
    "other scope's": ({"scopes": ["Mine", "mine ", "min", "other"], "write": True}, {"key"}),
    "prefix read": ({"scope_prefix": "mi"}, {"key", "read"}),
    "prefix write": ({"scope_prefix": "mine", "write": True}, {"key", "read", "write"}),
    "named beside a prefix": ({"scope_prefix": "ot", "scopes": ["mine"]}, {"key", "read"}),
    **{
        f"other prefix {prefix}": ({"scope_prefix": prefix, "write": True}, {"key"})
        for prefix in ("Mi", "ine", "mine:", " mi", "m*", "m.", "m%")
    },
    "all-scopes read": ({"all_scopes": True}, {"key", "read"}),
    "all-scopes write": ({"all_scopes": True, "write": True}, {"key", "read", "write"}),
    "admin": ({"admin": True}, {"key", "read", "write", "admin"}),
}
NO_KEYS = ["none", "wrong", "expired", "revoked"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def headers(store):
    """For each kind of key. They are made through a replica that asks for none."""
    with api_without_ray(store) as api:
        for scope in ("mine", "other"):
            api.batch(scope, memory("a", f"apples of {scope}"))
        requests = {kind: request for kind, (request, _) in KEYS.items()}
        requests |= {"revoked": {"admin": True}, "expired": {"admin": True, "expires": "1s"}}
        keys = {kind: ok(api.http.post("/v1/keys", json=request), 201) for kind, request in requests.items()}
        api.http.delete(f"/v1/keys/{keys['revoked']['id']}")
    time.sleep(1)
    keys["wrong"] = {"token": "sfk_" + "0" * 64}
    return {"none": {}} | {kind: {"authorization": f"Bearer {key['token']}"} for kind, key in keys.items()}


@pytest.fixture(scope="module")
def api(store, headers):
    with api_without_ray(store, auth=True) as api:
        yield api


def call(api, route, headers, scope="mine"):
    """With a body that names the scope, if the path does not, and nothing else."""
    method, template = route.split()
    scope = "absent" if route == f"DELETE {S}" else scope  # the other tests still need theirs
    path = template.format(
        scope_id=scope,
        family="atomic-memory",
        artifact_id="absent" if method == "DELETE" else "a",
        revision=1,
        key_id="key_0",
    )
    body = {} if "{scope_id}" in template else {"scope_id": scope}
    return api.http.request(method, path, headers=headers, json=body if method in ("POST", "PUT") else None)


def test_every_route_is_listed_here_and_documented_alike(api):
    application = api.http.app
    while not hasattr(application, "routes"):
        application = application._app
    served = {
        f"{method} {route.path}"
        for route in iter_route_contexts(application.routes)
        if not DOCUMENTS.fullmatch(route.path)
        for method in route.methods or ["ANY"]
    }
    assert served == NEEDED.keys()
    documented = {
        f"{method.upper()} {path}": operation["x-permission"]
        for path, operations in ok(api.http.get("/openapi.json"))["paths"].items()
        for method, operation in operations.items()
    }
    assert documented | {f"POST {S}/mcp": "read"} == NEEDED  # which is JSON-RPC


@pytest.mark.parametrize("route", NEEDED)
def test_each_kind_of_key(api, headers, route):
    def outcome(kind):
        response = call(api, route, headers[kind])
        if response.status_code == 401:
            assert response.headers["www-authenticate"] == "Bearer"
        is_let_in = response.status_code in (200, 204, 404, 422, 428) or "jsonrpc" in response.text
        return "let in" if is_let_in else refusal(response)[:2]

    if NEEDED[route] == "public":
        expected = dict.fromkeys([*NO_KEYS, *KEYS], "let in")
    else:
        expected = dict.fromkeys(NO_KEYS, (401, "unauthorized")) | {
            kind: "let in" if NEEDED[route] in allowed else (403, "forbidden")
            for kind, (_, allowed) in KEYS.items()
        }
    assert {kind: outcome(kind) for kind in expected} == expected


@pytest.mark.parametrize("route", ROUTES["read"] + ROUTES["write"])
@pytest.mark.parametrize("kind", ["write", "prefix write"])
def test_a_foreign_scope_is_not_read_and_looks_like_an_absent_one(api, headers, kind, route, monkeypatch):
    monkeypatch.delattr(api.engine.store, "shard_count")  # no scope can be found without it
    existing, absent = (call(api, route, headers[kind], scope) for scope in ("other", "absent"))
    assert (existing.status_code, absent.status_code) == (403, 403)
    assert existing.text.replace("other", "absent") == absent.text


def test_a_repeated_json_key_cannot_reach_another_scope(api, headers):
    def search(first, last):
        body = f'{{"scope_id": "{first}", "query": "apples", "scope_\\u0069d": "{last}"}}'
        json = {"content-type": "application/json"}
        return api.http.post("/v1/memory/search", content=body, headers=headers["read"] | json)

    assert search("mine", "other").status_code == 403
    assert [hit["memory"]["text"] for hit in ok(search("other", "mine"))["hits"]] == ["apples of mine"]


@pytest.mark.parametrize("scope_id", [["other"], {"id": "other"}, None, 1])
def test_a_scope_id_that_is_no_string_reaches_nothing(api, headers, scope_id):
    body = {"scope_id": scope_id, "query": "apples"}
    response = api.http.post("/v1/memory/search", json=body, headers=headers["read"])
    assert refusal(response) == (422, "invalid_request", "scope_id")


@pytest.mark.parametrize("route", ["batch", "artifacts/atomic-memory/search"])
def test_a_body_cannot_vouch_for_the_scope_in_the_path(api, headers, route):
    response = api.http.post(f"/v1/scopes/other/{route}", json={"scope_id": "mine"}, headers=headers["write"])
    assert response.status_code == 403


def test_a_list_leaves_foreign_scopes_out(api, headers):
    def listed(kind):
        return {scope["scope_id"] for scope in ok(api.http.get("/v1/scopes", headers=headers[kind]))["items"]}

    assert listed("read") == {"mine"}
    assert listed("other scope's") == {"other"}
    assert listed("prefix read") == {"mine"}
    assert listed("other prefix Mi") == set()
    assert listed("all-scopes read") == {"mine", "other"}
