"""Requests recorded against PowerContext 1.4.1, with the answers it gave."""

import json
from pathlib import Path

import pytest

from tests.support import api_without_ray, refusal

RECORDED = [
    json.loads(line) for line in Path(__file__).with_name("conformance.jsonl").read_text().splitlines()
]


@pytest.fixture(scope="module")
def apis(tmp_path_factory, minilm):
    with (
        api_without_ray(tmp_path_factory.mktemp("with-model"), [minilm]) as with_model,
        api_without_ray(tmp_path_factory.mktemp("text-only")) as text_only,
    ):
        yield {True: with_model, False: text_only}


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["name"])
def test_recorded_request(apis, case):
    api = apis[case["embedding"]]
    scope = api.new_scope()
    body = case["raw_body"] if "raw_body" in case else json.dumps(case["body"])
    response = api.http.post(
        case["path"].replace("{scope}", scope),
        content=body.replace("{scope}", scope),
        headers={"content-type": "application/json"},
    )
    assert response.headers["X-PowerContext-Request-ID"]
    if case["status"] == 200:
        assert response.status_code == 200, response.text
    else:
        assert refusal(response) == (case["status"], case["code"], case["field"])
