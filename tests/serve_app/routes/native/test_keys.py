"""The keys routes, and what a server with `auth` makes of a token."""

import logging
import shutil
import time
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from cluster.store.table import manifest
from tests.support import memory, ok, refusal

SEARCH = "/v1/scopes/s/artifacts/atomic-memory/search"


@pytest.fixture
def guarded(open_api, api):
    """A replica that asks for keys. `api` is another on the same store, which does not."""
    api.batch("s", memory("a", "apples"))
    return open_api(auth=True)


def new_key(api, **fields):
    return ok(api.http.post("/v1/keys", json=fields), 201)


def search(api, authorization, **headers):
    return api.http.post(
        SEARCH, json={"query": "apples"}, headers={"authorization": authorization, **headers}
    )


def bearer(key):
    return f"Bearer {key['token']}"


def test_create_list_and_revoke(api):
    response = api.http.post("/v1/keys", json={"scopes": ["not-yet"], "expires": "2h"})
    first = ok(response, 201)
    assert first.keys() == {"id", "token"}
    assert response.headers["cache-control"] == "no-store"
    second, third = new_key(api, all_scopes=True, write=True), new_key(api, admin=True)
    for _ in range(2):
        response = api.http.delete(f"/v1/keys/{second['id']}")
        assert (response.status_code, response.content) == (204, b"")
    listed = ok(api.http.get("/v1/keys"))["items"]
    assert [(key["id"], key["role"], key["scopes"], key["state"]) for key in listed] == [
        (first["id"], "read", ["not-yet"], "active"),
        (second["id"], "write", None, "revoked"),
        (third["id"], "admin", None, "active"),
    ]
    assert listed[0].keys() == {
        *("id", "name", "role", "scopes", "scope_prefix"),
        *("state", "created_at", "expires_at", "revoked_at"),
    }
    assert (listed[0]["name"], listed[0]["scope_prefix"]) == (None, None)
    life = datetime.fromisoformat(listed[0]["expires_at"]) - datetime.fromisoformat(listed[0]["created_at"])
    assert round(life / timedelta(hours=1), 1) == 2
    assert refusal(api.http.delete("/v1/keys/key_0"))[:2] == (404, "key_not_found")


def test_a_prefix_opens_scopes_that_are_made_later(api, guarded):
    guarded.http.headers["authorization"] = bearer(new_key(api, scope_prefix="org-7:", write=True))
    api.batch("org-7:theirs", memory("a", "apples"))
    guarded.batch("org-7:own", memory("a", "apples"))
    assert guarded.ids("org-7:theirs", "apples") == guarded.ids("org-7:own", "apples") == ["a"]
    for foreign in ("org-7", "org-70:a", "ORG-7:a", "my-org-7:a"):
        assert refusal(guarded.try_batch(foreign, memory("a", "apples")))[:2] == (403, "forbidden")


@pytest.mark.parametrize("prefix", [".", "..", "团队 ", "x" * 255])
def test_whatever_can_start_an_id_is_a_prefix(api, guarded, prefix):
    guarded.http.headers["authorization"] = bearer(new_key(api, scope_prefix=prefix, write=True))
    assert guarded.batch(f"{prefix}a", memory("a", "apples")) == [1]


def test_an_erasure_takes_a_named_scope_and_leaves_the_name_and_the_prefix(api, guarded):
    def listed():
        [key] = ok(api.http.get("/v1/keys"))["items"]
        return key["name"], key["scope_prefix"], key["scopes"], key["state"]

    api.batch("org-7:a", memory("a", "apples"))
    key = new_key(api, name="<b>Org 7</b>", scope_prefix="org-7:", scopes=["s", "org-7:a"])
    assert listed() == ("<b>Org 7</b>", "org-7:", ["org-7:a", "s"], "active")
    for scope in ("s", "org-7:a"):
        assert api.http.delete(f"/v1/scopes/{scope}").status_code == 204
        api.batch(scope, memory("again", "apples"))
    assert listed() == ("<b>Org 7</b>", "org-7:", [], "active")
    guarded.http.headers["authorization"] = bearer(key)
    assert [guarded.try_search(scope, "apples").status_code for scope in ("s", "org-7:a")] == [403, 200]
    api.http.delete(f"/v1/keys/{key['id']}")
    assert listed() == ("<b>Org 7</b>", "org-7:", [], "revoked")
    assert guarded.try_search("org-7:a", "apples").status_code == 401


def test_the_list_is_paged(api):
    made = [new_key(api, admin=True)["id"] for _ in range(3)]
    first = ok(api.http.get("/v1/keys", params={"limit": 2}))
    last = ok(api.http.get("/v1/keys", params={"limit": 2, "cursor": first["next_cursor"]}))
    assert [[key["id"] for key in page["items"]] for page in (first, last)] == [made[:2], made[2:]]
    assert last["next_cursor"] is None


@pytest.mark.parametrize(
    ("body", "path"),
    [
        ({}, None),
        ({"write": True}, None),
        ({"scopes": ["s"], "admin": True}, None),
        ({"scopes": ["s"], "all_scopes": True}, None),
        ({"scopes": []}, "scopes"),
        ({"scopes": None}, "scopes"),
        ({"scopes": ["a/b"]}, "scopes.0"),
        ({"name": "CI"}, None),
        ({"scope_prefix": "p", "admin": True}, None),
        ({"scope_prefix": "p", "all_scopes": True}, None),
        *(({"scope_prefix": bad}, "scope_prefix") for bad in ("", None, ["p"], "a/", "a\n", "x" * 257)),
        *(({"admin": True, "name": bad}, "name") for bad in ("", " ", None, 7, "a\nb", "x" * 257)),
        ({"admin": "true"}, "admin"),
        ({"admin": True, "token": "mine"}, "token"),
        *(
            ({"admin": True, "expires": expires}, "expires")
            for expires in (
                "soon",
                "30",
                30,
                "0s",
                "-1d",
                "2001-01-01",
                "9" * 60 + "d",
                "9999-12-31T23:00-05:00",
            )
        ),
    ],
)
def test_a_bad_request_makes_no_key(api, body, path):
    assert refusal(api.http.post("/v1/keys", json=body)) == (422, "invalid_request", path)
    assert ok(api.http.get("/v1/keys"))["items"] == []


def test_only_a_bearer_token_counts_and_the_scheme_may_have_any_case(api, guarded):
    key = new_key(api, scopes=["s"])
    token = key["token"]
    for accepted in (f"bearer {token}", f"BEARER  {token}"):
        assert len(ok(search(guarded, accepted))["results"]) == 1
    wrong_tokens = (token.upper(), token[:-1], key["id"], "")
    for refused in (token, f"Basic {token}", b"Bearer \xff", *(f"Bearer {wrong}" for wrong in wrong_tokens)):
        response = search(guarded, refused)
        assert refusal(response) == (401, "unauthorized", None)
        assert response.headers["www-authenticate"] == "Bearer"


def test_another_replica_sees_a_creation_and_a_revocation_at_once(api, guarded):
    for _ in range(3):
        key = new_key(api, scopes=["s"])
        ok(search(guarded, bearer(key)))
        api.http.delete(f"/v1/keys/{key['id']}")
        assert "revoked" in ok(search(guarded, bearer(key)), 401)["error"]["message"]


def test_a_revocation_arrives_within_a_second_even_if_file_probes_are_stale(api, guarded, monkeypatch):
    key = new_key(api, scopes=["s"])
    ok(search(guarded, bearer(key)))
    [newest] = sorted(Path(guarded.engine.store.keys.storage.uri).glob("_versions/*.manifest"))[:1]
    monkeypatch.setattr(
        "cluster.store.folder.os.access",
        lambda path, mode: path == str(newest) if "keys.lance" in path else Path(path).exists(),
    )
    assert api.http.delete(f"/v1/keys/{key['id']}").status_code == 204
    time.sleep(1)
    ok(search(guarded, bearer(key)), 401)


def test_a_key_expires_without_any_write(api, guarded, monkeypatch):
    key = new_key(api, scopes=["s"], expires="1h")
    expiry = datetime.fromisoformat(ok(api.http.get("/v1/keys"))["items"][0]["expires_at"]).timestamp()
    monkeypatch.setattr(time, "time", lambda: expiry - 0.01)
    ok(search(guarded, bearer(key)))
    monkeypatch.setattr(time, "time", lambda: expiry)
    assert "expired" in ok(search(guarded, bearer(key)), 401)["error"]["message"]


@pytest.mark.parametrize("lost", ["", "data"])
def test_unreadable_keys_let_nobody_in_until_they_are_back(api, guarded, tmp_path, caplog, lost):
    key = new_key(api, admin=True)
    ok(search(guarded, bearer(key)))
    new_key(api, admin=True)
    folder = tmp_path / "store" / "keys.lance" / lost
    shutil.move(folder, tmp_path / "aside")
    logging.getLogger("scopefuse").addHandler(caplog.handler)
    try:
        for _ in range(2):
            message = ok(search(guarded, bearer(key)), 503)["error"]["message"]
            assert message == "the store's table keys cannot be reached"
    finally:
        logging.getLogger("scopefuse").removeHandler(caplog.handler)
    assert "keys.lance" in caplog.text
    assert key["token"] not in caplog.text
    ok(guarded.http.get("/health/live", headers={"authorization": bearer(key)}))
    assert ok(guarded.http.get("/health/ready"), 503)["checks"]["keys"] == "unavailable"
    shutil.move(tmp_path / "aside", folder)
    ok(search(guarded, bearer(key)))


def test_with_keys_any_host_and_origin_will_do(api, guarded):
    key = new_key(api, scopes=["s"])
    ok(search(guarded, bearer(key), host="search.example", origin="https://app.example"))


def test_allowing_open_access_does_not_switch_keys_off(open_api):
    assert search(open_api(auth=True, allow_open_access=True), "").status_code == 401


@pytest.mark.parametrize("path", ["/nowhere", "/v1/scopes/a%2Fb", "/docsx", "/health/live/"])
def test_a_stranger_learns_nothing_of_paths(guarded, path):
    assert guarded.http.get(path).status_code == 401


def test_openapi_asks_for_a_key_only_where_the_server_does(api, guarded):
    assert "security" not in ok(api.http.get("/openapi.json"))
    document = ok(guarded.http.get("/openapi.json"))
    [[name]] = document["security"]
    assert document["components"]["securitySchemes"][name] == {"type": "http", "scheme": "bearer"}
    assert document["paths"]["/health/live"]["get"]["security"] == []
    assert "security" not in document["paths"]["/v1/keys"]["get"]


def test_damaged_keys_let_nobody_in_since_the_lost_version_may_revoke_one(api, guarded):
    key, table = new_key(api, admin=True), api.engine.store.keys
    Path(table.storage.uri, manifest(table.latest().version + 1)).touch()
    assert (
        ok(search(guarded, bearer(key)), 500)["error"]["message"]
        == "the server cannot read its keys; see its log"
    )
