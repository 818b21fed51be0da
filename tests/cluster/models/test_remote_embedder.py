import asyncio
import logging
import pickle
import time
import traceback
from email.utils import formatdate

import numpy as np
import pytest

from cluster.models.embedders import load_embedders
from cluster.models.endpoint import ATTEMPTS
from schemas.errors import ScopefuseError, SetupError
from schemas.settings.root import Settings
from tests.cluster.models.test_onnx_embedder import assert_a_late_fact_counts
from tests.mock_models import WIDTH, Faults, mock_models, vector_of
from tests.support import free_port

KEY = "sk-made/up-for-this-test"
TEXTS = [f"note {number}" for number in range(7)]


@pytest.fixture
def mock():
    with mock_models() as server:
        yield server


def embed(embedder, *texts, purpose="passage"):
    return asyncio.run(embedder.embed(texts, purpose))


def failure(embedder, *texts, purpose="passage"):
    with pytest.raises(ScopefuseError) as raised:
        embed(embedder, *(texts or TEXTS), purpose=purpose)
    return raised.value


def assert_vectors_of(texts, vectors):
    expected = np.array([vector_of(text) for text in texts])
    np.testing.assert_allclose(vectors, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-6)


def test_texts_go_in_batches_and_come_back_in_order_at_unit_length(mock):
    mock.faults.shuffled = True
    vectors = embed(mock.embedder(batch_size=3), *TEXTS, TEXTS[0])
    assert vectors.dtype == np.float32
    assert_vectors_of([*TEXTS, TEXTS[0]], vectors)
    assert sorted(len(request.body["input"]) for request in mock.requests) == [1, 3, 3]


def test_neither_loading_nor_an_empty_call_contacts_the_endpoint(mock):
    assert len(embed(mock.embedder())) == 0
    assert mock.requests == []


@pytest.mark.parametrize("ending", ["/", "/embeddings", "/embeddings/"])
def test_the_url_may_be_the_base_or_the_route(mock, ending):
    assert_vectors_of(["a"], embed(mock.embedder(url=mock.url + ending), "a"))


def test_one_embedder_serves_one_event_loop_after_another(mock):
    embedder = mock.embedder()
    assert_vectors_of(["a"], embed(embedder, "a"))
    assert_vectors_of(["half \x00 ?"], embed(embedder, "half \x00 \ud83d"))
    assert len(mock.requests) == 2


def test_dimensions_are_sent_only_when_set(mock):
    assert embed(mock.embedder(dimensions=8), "a").shape == (1, 8)
    assert embed(mock.embedder(), "a").shape == (1, WIDTH)
    assert "dimensions" not in mock.requests[1].body


@pytest.mark.parametrize(
    "fault", [{"down": True}, {"status": 408}, {"status": 429}, {"status": 502}], ids=str
)
def test_a_passing_fault_is_retried_and_a_lasting_one_is_unavailable(mock, fault):
    mock.faults = Faults(**fault, times=ATTEMPTS - 1)
    assert_vectors_of(TEXTS, embed(mock.embedder(), *TEXTS))
    mock.faults = Faults(**fault)
    assert failure(mock.embedder()).code == "inference_unavailable"
    assert len(mock.requests) == 2 * ATTEMPTS


def test_a_closed_port_is_unavailable(mock):
    error = failure(mock.embedder(url=f"http://127.0.0.1:{free_port()}"))
    assert (error.code, error.status) == ("inference_unavailable", 503)
    assert "127.0.0.1" not in error.message


@pytest.mark.parametrize(("status", "hint"), [(401, "api_key_env"), (404, "url and model"), (307, "url")])
def test_a_wrong_setting_is_named_and_not_retried(mock, status, hint):
    mock.faults.status = status
    error = failure(mock.embedder())
    assert (error.code, len(mock.requests)) == ("inference_unavailable", 1)
    assert hint in error.message


@pytest.mark.parametrize("as_date", [False, True])
def test_a_retry_waits_as_long_as_retry_after_says(mock, as_date):
    earliest = int(time.time()) + 2 if as_date else time.time() + 1
    mock.faults = Faults(
        status=429, times=1, retry_after=formatdate(earliest, usegmt=True) if as_date else "1"
    )
    assert_vectors_of(["a"], embed(mock.embedder(), "a"))
    assert mock.requests[1].time > earliest - 0.01


@pytest.mark.parametrize("retry_after", ["soon", "-5", "nan", "Sun, 06 Nov 1994 08:49:37 GMT"])
def test_a_senseless_retry_after_is_ignored(mock, retry_after):
    mock.faults = Faults(status=429, times=1, retry_after=retry_after)
    assert_vectors_of(["a"], embed(mock.embedder(), "a"))


def test_a_pause_beyond_the_deadline_fails_without_waiting_and_holds_for_later_calls(mock):
    mock.faults = Faults(status=429, times=1, retry_after="200")
    embedder = mock.embedder()
    assert [failure(embedder, purpose="query").code for _ in range(2)] == ["inference_unavailable"] * 2
    assert len(mock.requests) == 1


@pytest.mark.parametrize(("purpose", "setting"), [("query", "timeout"), ("passage", "write_timeout")])
def test_a_slow_endpoint_times_out(mock, purpose, setting):
    mock.faults.slow = True
    error = failure(mock.embedder(**{"timeout": 1e6, "write_timeout": 1e6, setting: 0.1}), purpose=purpose)
    assert (error.code, error.status) == ("inference_timeout", 503)


def test_a_failed_write_sends_no_more_of_its_batches(mock):
    async def fail_and_linger():
        with pytest.raises(ScopefuseError):
            await mock.embedder(batch_size=1).embed([str(number) for number in range(100)], "passage")
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    mock.faults.status = 401
    asyncio.run(fail_and_linger())
    assert len(mock.requests) < 20


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        (Faults(width=5), "width 5, but dimensions is 64"),
        (Faults(vectors={"a": [0] * WIDTH}), "all zero"),
        (Faults(vectors={"a": [None] * WIDTH}), "not finite"),
        (Faults(vectors={"a": [float("nan")] * WIDTH}), "not valid JSON"),
        (Faults(vectors={"a": []}), "no `data`"),
        (Faults(vectors={"a": "AACAPw=="}), "no `data`"),
        (Faults(answer=b"<html>"), "not valid JSON"),
        (Faults(answer=b"[]"), "no `data`"),
        (Faults(answer=b'{"data": [{"index": 0, "embedding": [1]}]}'), "1 vectors for 2 texts"),
        (
            Faults(answer=b'{"data": [{"index": 0, "embedding": [1]}, {"index": 0, "embedding": [1]}]}'),
            "repeated",
        ),
    ],
)
def test_a_malformed_answer_is_an_internal_error(mock, faults, cause):
    mock.faults = faults
    error = failure(mock.embedder(dimensions=WIDTH), "a", "b")
    assert (error.code, error.status) == ("internal_error", 500)
    assert cause in error.message


def test_widths_must_agree_across_batches(mock):
    mock.faults.vectors = {"a": [1, 2]}
    assert "width 2 and of width 64" in failure(mock.embedder(batch_size=1), "a", "b").message


def test_an_overlong_query_is_cut_and_its_companions_are_not(mock):
    mock.faults.max_characters = 300
    too_long, long = "head " * 50 + "tail " * 150, "just fits " * 30
    vectors = embed(mock.embedder(), "a", too_long, long, purpose="query")
    assert_vectors_of(["a", "head " * 50, long], vectors)


def test_an_overlong_passage_gets_the_mean_of_its_parts_each_with_the_prefix(mock):
    mock.faults.max_characters = 300
    parts = ["one " * 49 + "one", "二 " * 99 + "二", "three " * 44 + "three"]
    vectors = embed(mock.embedder(passage_prefix="p: "), "a", "\n".join(parts), "b")
    assert_vectors_of(["p: a", "p: b"], vectors[::2])
    rows = embed(mock.embedder(), *(f"p: {part}" for part in parts))
    expected = np.array([len(part.encode()) for part in parts]) @ rows
    np.testing.assert_allclose(vectors[1], expected / np.linalg.norm(expected), atol=1e-6)


def test_a_fact_past_the_endpoints_limit_moves_a_passage_towards_its_question(mock):
    mock.faults.max_characters = 1000
    assert_a_late_fact_counts(mock.embedder(dimensions=4096), gain=0.005)


def test_a_huge_passage_is_sent_whole_in_linear_work(mock):
    mock.faults.max_characters = 300
    text = " ".join(f"w{number}" for number in range(10_000))
    embed(mock.embedder(), text)
    sent = [request.body["input"][0] for request in mock.requests]
    assert " ".join(part for part in sent if len(part) <= 300 and part != "ready") == text
    assert sum(map(len, sent)) < 5 * len(text)


@pytest.mark.parametrize("faults", [Faults(refused_word="bad"), Faults(vectors={"bad": [0] * WIDTH})])
def test_a_passage_with_a_bad_part_fails_instead_of_losing_it(mock, faults):
    mock.faults = faults
    mock.faults.max_characters = 300
    assert failure(mock.embedder(), "good " * 50 + " " * 300 + "bad").details == {"cause": "text"}


@pytest.mark.parametrize("faults", [Faults(refused_word="bad"), Faults(vectors={"bad": [0] * WIDTH})])
def test_a_bad_query_fails_alone_but_a_bad_passage_fails_its_write(mock, faults):
    mock.faults = faults
    vectors = embed(mock.embedder(), "bad", *TEXTS, purpose="query")
    assert np.isnan(vectors[0]).all()
    assert_vectors_of(TEXTS, vectors[1:])
    assert failure(mock.embedder(), "bad", purpose="query").status == 500
    assert failure(mock.embedder(), "bad", *TEXTS).status == 500


@pytest.mark.parametrize(
    "faults", [Faults(status=400), Faults(status=401), Faults(status=500), Faults(down=True)]
)
def test_the_key_is_sent_and_shows_nowhere_else(mock, faults, monkeypatch, caplog):
    monkeypatch.setenv("MOCK_KEY", f"{KEY}\n")
    caplog.set_level(logging.DEBUG)
    settings = Settings(embedding="mock", embeddings={"mock": mock.section(api_key_env="MOCK_KEY")})
    (embedder,) = load_embedders(settings)
    mock.faults = faults
    error = failure(embedder, "a")
    assert mock.requests[0].authorization == f"Bearer {KEY}"
    shown = [
        caplog.text,
        traceback.format_exception(error),
        pickle.dumps(settings),
        embedder.info,
        vars(embedder),
    ]
    assert "up-for-this-test" not in repr(shown)


@pytest.mark.parametrize("key", ["", f"{KEY}\n{KEY}", f"{KEY}é"])
def test_a_missing_or_broken_key_is_refused_at_the_start(mock, monkeypatch, key):
    monkeypatch.setenv("MOCK_KEY", key)
    with pytest.raises(SetupError, match="MOCK_KEY") as raised:
        mock.embedder(api_key_env="MOCK_KEY")
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("model", "settings", "sent"),
    [
        ("intfloat/multilingual-e5-large", {}, ["query: a", "passage: a"]),
        ("intfloat/e5-small-v2", {"passage_prefix": ""}, ["query: a", "a"]),
        ("intfloat/multilingual-e5-large-instruct", {}, ["a", "a"]),
        ("e5/base5", {}, ["a", "a"]),
        ("other", {"query_prefix": "find: "}, ["find: a", "a"]),
    ],
)
def test_prefixes_are_automatic_for_e5_and_can_be_set(mock, model, settings, sent):
    for purpose in ("query", "passage"):
        embed(mock.embedder(model, **settings), "a", purpose=purpose)
    assert [request.body["input"][0] for request in mock.requests] == sent


def test_the_id_follows_what_changes_the_vectors_and_nothing_else(mock, monkeypatch):
    def id_of(name="name", **settings):
        return load_embedders(Settings(embedding=name, embeddings={name: mock.section(**settings)}))[
            0
        ].info.id

    changes = [{}, {"model": "other"}, {"dimensions": 8}, {"query_prefix": "q"}, {"passage_prefix": "q"}]
    assert len({id_of(**change) for change in changes}) == len(changes)
    monkeypatch.setenv("MOCK_KEY", KEY)
    moved = {"url": f"{mock.url}/moved", "api_key_env": "MOCK_KEY", "timeout": 1, "batch_size": 1}
    assert id_of("renamed", query_prefix="", **moved) == id_of()


def test_two_entries_for_one_model_are_refused(mock):
    with pytest.raises(SetupError, match="'a' and 'b' are the same"):
        load_embedders(Settings(embedding="a", embeddings={"a": mock.section(), "b": mock.section()}))
