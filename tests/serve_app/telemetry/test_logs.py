"""A failure is logged without the user's text, also by another replica."""

import json
import logging
import pickle

import pytest

from schemas.errors import ScopefuseError
from serve_app.telemetry.logs import JsonLines, portable
from tests.mock_models import Faults, mock_models
from tests.support import memory


class CannotBeRebuilt(Exception):
    def __init__(self, text, *, request):
        super().__init__(text)


def logged_elsewhere(error, cause=None):
    try:
        raise error from cause
    except Exception as caught:
        arrived = pickle.loads(pickle.dumps(portable(caught, "lexical")))
    record = logging.makeLogRecord({"exc_info": (type(arrived), arrived, None)})
    return arrived, json.loads(JsonLines("fusion").format(record))["errors"]


@pytest.mark.parametrize("error", [KeyError("my secret"), CannotBeRebuilt("my secret", request=None)])
def test_it_keeps_its_type_and_place_but_not_its_text(error):
    _, errors = logged_elsewhere(error)
    assert (errors[-1]["type"], errors[-1]["deployment"]) == (type(error).__name__, "lexical")
    assert errors[-1]["at"][-1].startswith("test_logs.py:")
    assert "secret" not in json.dumps(errors)


def test_a_store_failure_keeps_its_code_and_cause():
    arrived, errors = logged_elsewhere(ScopefuseError("store_unavailable", "no store"), OSError("disk gone"))
    assert (arrived.code, errors[-1]["message"]) == ("store_unavailable", "disk gone")


@pytest.fixture
def log_lines():
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(JsonLines("fusion").format(record))
    logging.getLogger("scopefuse").addHandler(handler)
    yield lines
    logging.getLogger("scopefuse").removeHandler(handler)


def test_a_failure_is_logged_under_its_request_id_without_the_users_text(api, log_lines, failpoints):
    api.batch("s", memory("a", "apples"))
    failpoints.on("search.before_plan", lambda _, request: int(request.query))
    response = api.try_search("s", "my secret")
    (line,) = log_lines
    assert (json.loads(line)["request_id"], json.loads(line)["errors"][0]["type"]) == (
        response.headers["X-PowerContext-Request-ID"],
        "ValueError",
    )
    assert "secret" not in line


def test_no_log_gets_the_texts_of_a_write_that_the_model_failed(open_api, caplog):
    with mock_models() as mock:
        (api := open_api(mock.embedder())).batch("s", memory("a", "apples"))
        mock.faults = Faults(answer=b"{}")
        assert api.try_batch("s", memory("b", "my secret")).status_code == 500
    assert ("embedding model" in caplog.text, "my secret" in caplog.text) == (True, False)
