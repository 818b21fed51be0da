import asyncio
import itertools

import numpy as np
import pytest

from schemas.errors import ScopefuseError
from tests import model_services as services
from tests.cluster.models.test_remote_embedder import TEXTS, assert_vectors_of, embed, failure
from tests.mock_models import Faults, mock_models

LONG = "head " * 500 + "tail " * 500


@pytest.fixture
def mock():
    with mock_models() as server:
        yield server


def test_gemini_leaves_out_an_index_of_zero(mock):
    mock.faults = Faults(service=services.gemini, shuffled=True)
    assert_vectors_of(TEXTS, embed(mock.embedder(), *TEXTS))
    assert_vectors_of(["a"], embed(mock.embedder(), "a", purpose="query"))
    assert asyncio.run(mock.reranker().score("trains", ["red trains", "trains"])) == [0.5, 1]


def test_vectors_without_any_index_are_in_order(mock):
    mock.faults.answer = b'{"data": [{"embedding": [1, 0]}, {"embedding": [0, 1]}]}'
    assert embed(mock.embedder(), "a", "b").tolist() == [[1, 0], [0, 1]]


def test_for_llama_cpp_a_long_query_is_cut_and_a_long_passage_is_read_in_parts(mock):
    mock.faults.service = services.llama_cpp
    assert_vectors_of(["a", "head " * 500], embed(mock.embedder(), "a", LONG, purpose="query"))
    passage, head, tail = embed(mock.embedder(), LONG, "head " * 500, "tail " * 500)
    np.testing.assert_allclose(passage, (head + tail) / np.linalg.norm(head + tail), atol=1e-6)


@pytest.mark.parametrize(("query", "document"), [("head", LONG), (LONG, "head")])
def test_a_pair_that_is_too_long_for_the_reranker_is_cut(mock, query, document):
    mock.faults.service = services.llama_cpp
    assert asyncio.run(mock.reranker().score(query, ["other", document])) == [0, 1]


@pytest.mark.parametrize("service", [services.tei, services.openai_with_a_small_allowance])
def test_a_batch_that_is_too_large_is_split(mock, service):
    mock.faults.service = service
    texts = [f"note {number}" for number in range(40)]
    assert_vectors_of(texts, embed(mock.embedder(batch_size=64), *texts))


def test_a_500_for_one_text_is_told_from_a_sick_server(mock):
    mock.faults.service = services.ollama_with_nan
    assert_vectors_of(["a"], embed(mock.embedder(), "poison", "a", purpose="query")[1:])
    assert failure(mock.embedder(), "poison", "a").details == {"cause": "text"}
    mock.faults = Faults(status=500)
    mock.requests.clear()
    assert failure(mock.embedder()).code == "inference_unavailable"
    assert {tuple(request.body["input"]) for request in mock.requests} == {tuple(TEXTS), ("ready",)}


@pytest.mark.parametrize("pattern", ["x", "xx", "xxx", "xxxx", "x.x", "x.xx", "x.x.x", "x.x.x.xx"])
def test_a_server_that_fails_now_and_then_gets_no_text_cut(mock, pattern):
    turns = itertools.chain(pattern, itertools.repeat("."))
    mock.faults.service = lambda body, usual: (500, {}) if next(turns) == "x" else None
    assert_vectors_of([LONG], embed(mock.embedder(), LONG))


def test_a_pause_earned_by_writes_does_not_hold_up_queries(mock):
    mock.faults = Faults(status=429, times=1, retry_after="60")
    embedder = mock.embedder()
    assert failure(embedder).code == "inference_unavailable"
    assert_vectors_of(["a"], embed(embedder, "a", purpose="query"))


@pytest.mark.parametrize(
    ("service", "hint"),
    [
        (services.GEMINI_WRONG_KEY, "the key that api_key_env names"),
        (services.VLLM_WRONG_DIMENSIONS, "its dimensions"),
        (services.WRONG_MODEL, "its model"),
        (services.OPENAI_OUT_OF_CREDIT, "credit"),
        (services.LLAMA_CPP_FOR_CHAT, "started for this kind"),
        (lambda body, usual: (422, {"detail": services.texts_of(body)}), "and api_key_env"),
    ],
)
def test_a_wrong_setting_stops_at_once_and_is_named(mock, service, hint):
    mock.faults.service = service
    with pytest.raises(ScopefuseError) as raised:
        asyncio.run(mock.reranker().score("secret model", ["secret dimension " * 50]))
    for error in raised.value, failure(mock.embedder(dimensions=8), *TEXTS, "secret model"):
        assert (error.code, hint in error.message) == ("inference_unavailable", True)
        assert "secret" not in str(error.envelope())
    assert len(mock.requests) <= 4
