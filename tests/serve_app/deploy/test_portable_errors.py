"""A failure in one replica is logged by another."""

import json
import logging
import pickle

import pytest

from schemas.errors import ScopefuseError
from serve_app.telemetry.logs import JsonLines, portable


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
    assert errors[-1]["at"][-1].startswith("test_portable_errors.py:")
    assert "secret" not in json.dumps(errors)


def test_a_store_failure_keeps_its_code_and_cause():
    arrived, errors = logged_elsewhere(ScopefuseError("store_unavailable", "no store"), OSError("disk gone"))
    assert (arrived.code, errors[-1]["message"]) == ("store_unavailable", "disk gone")
