import pytest

from schemas.errors import SetupError
from schemas.fields import MAX_BODY_BYTES
from schemas.settings.root import Settings
from serve_app.http.exposure import require_safe_exposure
from tests.support import ok, refusal, skill

SEARCH = "/v1/scopes/s/artifacts/atomic-memory/search"
JSON = {"content-type": "application/json"}


def test_health(api):
    assert ok(api.http.get("/health/live")) == {"status": "ok"}
    assert ok(api.http.get("/health/ready"))["status"] == "ready"


def test_not_ready_without_the_store(api, tmp_path):
    (tmp_path / "store").rename(tmp_path / "moved")
    assert ok(api.http.get("/health/ready"), 503)["checks"]["store"] == "unavailable"


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "pages.example"},
        {"host": "localhost.pages.example"},
        {"origin": "http://pages.example"},
        {"origin": "null"},
    ],
)
def test_web_pages_are_refused(api, headers):
    assert refusal(api.http.post(SEARCH, json={"query": "q"}, headers=headers))[:2] == (403, "forbidden")


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_the_servers_own_origin_is_accepted(api, host):
    assert api.http.get("/health/live", headers={"host": host, "origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize("path", [SEARCH, "/v1/scopes/s/batch"])
@pytest.mark.parametrize(
    ("content", "headers", "cause"),
    [
        (b'{"query": "q"}', {"content-type": "text/plain"}, "Content-Type"),
        (b'{"query": "q"}', {}, "Content-Type"),
        (b"", JSON, "not JSON"),
        (b'{"query": "\xff"}', JSON, "not JSON"),
        (b"[" * 100_000, JSON, "nested"),
    ],
    ids=["plain-text", "no-type", "empty", "not-utf-8", "deep"],
)
def test_an_unreadable_body_names_its_cause(api, path, content, headers, cause):
    response = api.http.post(path, content=content, headers=headers)
    assert refusal(response) == (422, "invalid_request", None)
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused(api, chunked):
    body = b" " * (MAX_BODY_BYTES + 1)
    response = api.http.post(SEARCH, content=iter([body]) if chunked else body, headers=JSON)
    assert refusal(response) == (413, "request_too_large", None)


@pytest.mark.parametrize(
    "body",
    [
        r'{"query": "\ud800"}',
        r'{"query": "q", "\ud800": 1}',
        '{"query": "q", "min_score": 1%s}' % ("0" * 400),
    ],
)
def test_values_that_cannot_be_held_are_refused(api, body):
    assert refusal(api.http.post(SEARCH, content=body, headers=JSON))[:2] == (422, "invalid_request")


def test_an_object_with_very_many_keys_gets_one_error(api):
    many = dict.fromkeys(map(str, range(1000)))
    api.batch("s", skill("a"))
    for response, path in (
        (api.try_search("s", "q", **many), None),
        (
            api.try_search("s", "q", fusion={"method": "rrf", "params": {"weights": many}}),
            "fusion.params.weights",
        ),
        (api.try_batch("s", skill("a", metadata=many)), "artifacts.0.content.metadata"),
    ):
        assert refusal(response) == (422, "invalid_request", path)
        assert len(response.json()["error"]["details"]["errors"]) == 1


def test_unknown_routes_get_the_envelope(api):
    assert refusal(api.http.get("/nowhere"))[:2] == (404, "not_found")
    assert refusal(api.http.delete("/health/live"))[:2] == (405, "method_not_allowed")
    assert refusal(api.http.get("/v1/scopes/a%2Fb"))[:2] == (422, "invalid_request")
    assert refusal(api.http.get("/v1/scopes/%FF"))[:2] == (422, "invalid_request")


def test_only_loopback_is_served_unless_allowed(monkeypatch):
    require_safe_exposure(Settings(), "127.0.0.1")
    require_safe_exposure(Settings(allow_open_access=True), "0.0.0.0")
    require_safe_exposure(Settings(auth=True), "0.0.0.0")
    with pytest.raises(SetupError, match="allow_open_access"):
        require_safe_exposure(Settings(), "0.0.0.0")
    monkeypatch.setenv("RAY_SERVE_ENABLE_HA_PROXY", "1")
    with pytest.raises(SetupError, match="HAProxy"):
        require_safe_exposure(Settings(), "127.0.0.1")
