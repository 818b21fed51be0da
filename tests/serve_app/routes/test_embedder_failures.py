import asyncio
import json

import pytest

from schemas.api.search import SearchRequest
from schemas.errors import ScopefuseError
from schemas.families import FAMILIES
from tests.mock_models import Faults, mock_models
from tests.support import memory, ok, refusal, served

NOTES = [memory("trains", "red trains"), memory("tax", "tax returns")]


@pytest.fixture
def mock():
    with mock_models() as server:
        yield server


@pytest.mark.parametrize(
    ("faults", "status", "code"),
    [
        (Faults(down=True), 503, "inference_unavailable"),
        (Faults(status=429), 503, "inference_unavailable"),
        (Faults(slow=True), 503, "inference_timeout"),
        (Faults(width=5), 500, "internal_error"),
    ],
)
def test_a_failing_embedder_stops_vectors_alone_and_loses_nothing(open_api, mock, faults, status, code):
    healthy = open_api(mock.embedder())
    healthy.batch("s", *NOTES)
    api = open_api(mock.embedder(timeout=0.1, write_timeout=0.1) if faults.slow else mock.embedder())
    mock.faults = faults
    changes = memory("trains", "blue trains"), memory("new", "new trains")

    assert refusal(api.try_batch("s", *changes)) == (status, code, None)
    for mode in ("vector", "hybrid"):
        assert refusal(api.try_search("s", "trains", mode=mode)) == (status, code, None)
    assert api.ids("s", "trains", mode="text") == ["trains"]
    assert ok(api.http.get("/health/ready"))["status"] == "ready"

    mock.recover()
    api = healthy if faults.slow else api  # a busy machine could miss the short deadline
    assert api.ids("s", "red", mode="vector") == ["trains"]
    assert api.batch("s", *changes) == [2, 1]


def test_an_empty_scope_does_not_hide_an_outage(open_api, mock):
    mock.faults.down = True
    api = open_api(mock.embedder())
    assert refusal(api.try_search(api.new_scope(), "q", mode="vector")) == (
        503,
        "inference_unavailable",
        None,
    )
    assert api.batch("s", *NOTES, embed=False) == [1, 1]


def test_a_refused_query_does_not_fail_the_searches_that_share_its_call(open_api, mock):
    api = open_api(mock.embedder())
    api.batch("s", *NOTES)
    api.search("s", "warm", mode="vector")  # searches of a scope that is slow to load go alone
    mock.faults.refused_word = "bad"

    async def search_together():
        requests = [SearchRequest(query=query, mode="vector") for query in ("red", "bad", "tax")]
        searches = [api.engine.searcher.search("s", FAMILIES["atomic-memory"], r) for r in requests]
        return await asyncio.gather(*searches, return_exceptions=True)

    red, bad, tax = api.http.portal.call(search_together)
    assert any({"bad"} < set(request.body["input"]) for request in mock.requests)
    assert (len(red.hits), len(tax.hits)) == (1, 1)
    assert isinstance(bad, ScopefuseError)


def test_each_scope_keeps_the_model_that_made_its_vectors(open_api, mock):
    open_api(mock.embedder("old")).batch("first", *NOTES)
    both = open_api(mock.embedder("new"), mock.embedder("old"))
    mock.requests.clear()
    for scope in ("first", "second"):
        both.batch(scope, memory("cats", "black cats"))
        assert both.ids(scope, "cats", mode="vector") == ["cats"]
    assert [request.body["model"] for request in mock.requests] == ["old", "old", "new", "new"]


@pytest.mark.parametrize("change", [{"model": "new"}, {"model": "old", "query_prefix": "find: "}])
def test_another_model_of_the_same_width_is_never_compared(open_api, mock, change):
    open_api(mock.embedder("old")).batch("s", *NOTES)
    api = open_api(mock.embedder(**change))
    mock.requests.clear()
    for response in api.try_search("s", "trains", mode="vector"), api.try_batch("s", memory("x", "more")):
        assert response.is_error
        assert "'old'" in response.text
    assert mock.requests == []
    assert api.ids("s", "trains", mode="text") == ["trains"]


@pytest.mark.slow
def test_a_cluster_starts_with_its_endpoints_down_and_its_replicas_have_the_key(tmp_path, mock, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "made-up")
    config = tmp_path / "settings.yaml"
    endpoint = mock.section(api_key_env="MOCK_KEY")
    config.write_text(json.dumps({"embeddings": {"mock": endpoint}, "reranker": endpoint}))
    mock.faults.down = True
    with served(tmp_path / "store", "--config", str(config), "--embedding", "mock") as (_, api):
        assert mock.requests == []
        assert refusal(api.try_batch("s", *NOTES)) == (503, "inference_unavailable", None)
        mock.recover()
        api.batch("s", *NOTES)
        assert api.ids("s", "red", mode="vector") == ["trains"]
        assert ok(api.http.get("/health/ready"))["checks"]["reranker"] == "ready"
        mock.faults.down = True  # of the two, a text search needs only the reranker
        assert refusal(api.try_search("s", "trains")) == (503, "inference_unavailable", None)
    assert {request.authorization for request in mock.requests} == {"Bearer made-up"}
