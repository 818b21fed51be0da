import asyncio

import pytest

from cluster.models.rerankers import load_reranker
from schemas.errors import ScopefuseError
from schemas.settings.root import Settings
from tests.mock_models import Faults, mock_models

TEXTS = ["tax returns", "red trains", "trains"]


@pytest.fixture
def mock():
    with mock_models() as server:
        yield server


def score(reranker, texts=TEXTS):
    return asyncio.run(reranker.score("trains \ud83d", texts))


def test_there_is_no_reranker_by_default():
    assert load_reranker(Settings()) is None


def test_scores_come_back_in_the_order_of_the_texts(mock, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "made-up")
    assert score(mock.reranker(model="rerank-1", api_key_env="MOCK_KEY")) == [0, 0.5, 1]
    (request,) = mock.requests
    assert request.body == {"model": "rerank-1", "query": "trains ?", "documents": TEXTS, "top_n": 3}
    assert request.authorization == "Bearer made-up"


def test_a_text_that_the_endpoint_leaves_out_has_no_score(mock):
    mock.faults.scores = {"red trains": None}
    assert score(mock.reranker()) == [0, None, 1]
    mock.faults.answer = b'{"results": []}'
    assert score(mock.reranker()) == [None] * 3


def test_neither_loading_nor_an_empty_call_contacts_the_endpoint(mock):
    assert score(mock.reranker(), []) == []
    assert mock.requests == []


def test_a_rate_limit_is_retried(mock):
    mock.faults = Faults(status=429, times=1, retry_after="0")
    assert score(mock.reranker()) == [0, 0.5, 1]


def results(*pairs):
    items = ", ".join(f'{{"index": {index}, "relevance_score": {value}}}' for index, value in pairs)
    return Faults(answer=f'{{"results": [{items}]}}'.encode())


@pytest.mark.parametrize(
    ("faults", "code"),
    [
        (Faults(down=True), "inference_unavailable"),
        (Faults(status=503), "inference_unavailable"),
        (Faults(slow=True), "inference_timeout"),
        (Faults(status=400), "inference_unavailable"),
        (Faults(answer=b"{}"), "internal_error"),
        (results((3, 1)), "internal_error"),
        (results((-1, 1)), "internal_error"),
        (results((0, 1), (0, 1)), "internal_error"),
        (results((0, "null")), "internal_error"),
    ],
)
def test_each_failure_has_its_code(mock, faults, code):
    mock.faults = faults
    with pytest.raises(ScopefuseError, match="the reranker") as raised:
        score(mock.reranker(timeout=0.1 if faults.slow else 60))
    assert raised.value.code == code
