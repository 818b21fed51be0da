"""A reranker's place in the search of atomic memories."""

import pytest

from tests.mock_models import Faults, mock_models
from tests.support import memory, ok, refusal, topic


@pytest.fixture
def mock():
    with mock_models() as server:
        yield server


@pytest.fixture
def reranked(open_api, mock):
    """The memories tie, so the fused order is a, b, c."""
    api = open_api(reranker=mock.section())
    api.batch("s", *(memory(name, f"ledger {name}1") for name in "abc"), topic("t", "ledger"))
    return api


def test_it_reorders_and_drops_but_changes_no_score(reranked, api, mock):
    mock.faults.scores = {"ledger a1": 0.1, "ledger b1": None, "ledger c1": 0.9}
    a, _, c = api.search("s", "ledger", include_scores=True)
    assert reranked.search("s", "ledger", include_scores=True) == [c, a]
    assert reranked.ids("s", "ledger", limit=1) == ["c"]
    for route in ("atomic-memory/search", "memory/search"):
        hits = ok(reranked.post(route, scope_id="s", query="ledger"))["hits"]
        assert [(hit["memory"]["text"], round(1 / hit["score"])) for hit in hits] == [
            ("ledger c1", 63),
            ("ledger a1", 61),
        ]


def test_an_empty_selection_keeps_the_fused_order(reranked, mock):
    mock.faults.answer = b'{"results": []}'
    assert reranked.ids("s", "ledger", limit=2) == ["a", "b"]


def test_it_sees_what_passed_min_score_up_to_its_pool(reranked, mock):
    reranked.batch("many", *(memory(f"m{number}", "ledger") for number in range(120)))
    reranked.search("s", "ledger", min_score=0.98)
    reranked.search("many", "ledger", limit=50)
    reranked.search("many", "ledger", limit=80)
    assert [len(request.body["documents"]) for request in mock.requests] == [2, 60, 80]


def test_its_outage_fails_atomic_searches_alone(reranked, mock):
    mock.faults = Faults(down=True)
    assert refusal(reranked.try_search("s", "ledger"))[:2] == (503, "inference_unavailable")
    assert reranked.post("memory/search", scope_id="s", query="ledger").status_code == 503
    assert reranked.ids("s", "ledger", family="topic-memory") == ["t"]
    assert ok(reranked.http.get("/health/ready"))["status"] == "ready"


def test_under_contextual_it_is_one_signal_and_reads_a_record_after_the_one_before(open_api, mock):
    api = open_api(reranker=mock.section())
    turns = {"ask": "Where is the ledger?", "answer": "In the safe.", "aside": "The ledger is heavy."}
    api.add("s", *({"id": id_, "text": text, "thread": str(id_ == "aside")} for id_, text in turns.items()))
    mock.faults.scores = dict.fromkeys(turns.values(), 0.001) | {"Where is the ledger?\nIn the safe.": 0.9999}
    first, *_ = api.find("s", "ledger", explain=True)
    assert (first["id"], first["explain"]["rerank_score"]) == ("answer", 0.9999)
    assert first["explain"]["priors"]["reranker"] > 0 and first["score"] != 0.9999
