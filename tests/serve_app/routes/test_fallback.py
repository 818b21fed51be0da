"""Which searches go on by text when the embedding model does not answer."""

import pytest

from tests.mock_models import Faults, mock_models
from tests.support import experience, memory, ok, refusal, skill, topic

TOPICS = {"family": "topic-memory", "include_scores": True}


def weights(**by_channel):
    return {"fusion": {"method": "rrf", "params": {"weights": by_channel}}}


@pytest.fixture
def mock():
    with mock_models() as server:
        yield server


@pytest.fixture
def open_in_outage(open_api, mock):
    def open_(faults=None, **settings):
        api = open_api(mock.embedder(timeout=0.3, write_timeout=5), **settings)
        api.batch("s", memory("m", "ledger"), topic("t", "ledger"), topic("u", detail="ledger"))
        mock.faults = faults or Faults(down=True)
        return api

    return open_


@pytest.mark.parametrize("faults", [Faults(down=True), Faults(slow=True)])
@pytest.mark.parametrize("options", [{}, weights(topic_fts=3)])
def test_a_topic_search_without_a_mode_is_scored_as_text(open_in_outage, faults, options):
    api = open_in_outage(faults, weights={"lexical": 3})
    response = api.try_search("s", "ledger", **TOPICS, **options)
    assert ok(response)["results"] == api.search("s", "ledger", mode="text", **TOPICS, **options) != []
    assert response.headers["X-Scopefuse-Degraded"] == "text-fallback"


def test_a_topic_search_that_needs_vectors_fails(open_in_outage):
    api = open_in_outage()
    for options in (
        {"mode": "hybrid"},
        {"admission": {"min_semantic_similarity": 0.3}},
        weights(detail_vector=0),
        weights(topic_fts=0, detail_fts=0),
    ):
        assert refusal(api.try_search("s", "ledger", **TOPICS, **options))[:2] == (
            503,
            "inference_unavailable",
        )


def test_the_dedicated_searches_fall_back_whatever_the_weights(open_in_outage):
    api = open_in_outage(weights={"lexical": 0})
    assert api.try_search("s", "ledger", **TOPICS).status_code == 503
    for route, mode in (("topic-memory/search", "fts"), ("memory/search", "text")):
        response = api.post(route, scope_id="s", query="ledger")
        assert (ok(response)["mode"], response.headers["X-Scopefuse-Degraded"]) == (mode, "text-fallback")
        assert response.json()["hits"]
    assert api.post("memory/search", scope_id="s", query="ledger", mode="hybrid").status_code == 503


def test_malformed_vectors_cause_no_fallback(open_in_outage):
    api = open_in_outage(Faults(width=5))
    assert refusal(api.try_search("s", "ledger", **TOPICS))[:2] == (500, "internal_error")
    assert api.post("memory/search", scope_id="s", query="ledger").status_code == 500


def test_a_scope_whose_model_is_not_listed_is_searched_by_text(open_in_outage, open_api, mock):
    open_in_outage(Faults())
    api = open_api(mock.embedder("other"))
    for response in (
        api.post("memory/search", scope_id="s", query="ledger", mode="auto"),
        api.post("topic-memory/search", scope_id="s", query="ledger"),
        api.try_search("s", "ledger", **TOPICS),
    ):
        assert ok(response).get("hits") or response.json()["results"]
        assert response.headers["X-Scopefuse-Degraded"] == "text-fallback"
    assert refusal(api.try_search("s", "ledger", mode="hybrid", **TOPICS))[::2] == (422, "mode")


def test_only_writes_that_need_vectors_fail(open_in_outage):
    api = open_in_outage()
    assert api.try_batch("s", experience("e"), topic("new")).status_code == 503
    assert api.read("s", "e", "experience").status_code == 404
    assert api.batch("s", experience("e"), skill("k")) == [1, 1]
    assert ok(api.try_forget("s", "m"))["changed"]
