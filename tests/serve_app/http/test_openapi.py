"""The OpenAPI document against what the routes really answer, and the page that shows it."""

import os
import re
import uuid

import jsonschema
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from schemas.families import FAMILIES
from tests.support import api_without_ray, artifact_path, experience, memory, ok, refusal, skill, topic

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 15))  # for each operation
# No shrinking, since each request changes the store.
FUZZING = settings(phases=[Phase.generate], suppress_health_check=list(HealthCheck))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
OUR_HEADERS = (
    "X-Scopefuse-Search-ID",
    "ETag",
    "Location",
    "X-Scopefuse-Degraded",
    "X-PowerContext-Request-ID",
    "WWW-Authenticate",
)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, minilm):
    store = tmp_path_factory.mktemp("store")
    with api_without_ray(store) as api:
        token = ok(api.post("keys", admin=True), 201)["token"]
    with api_without_ray(store, [minilm], auth=True, query_log=True) as api:
        api.http.headers["Authorization"] = f"Bearer {token}"
        write_one_of_each(api, "a")
        ok(api.put(artifact_path("s", "a"), '"revision:1"', content=memory("a", "red apples")["content"]))
        api.batch("s", memory("unembedded", "apples"), embed=False)
        yield api


@pytest.fixture(scope="module")
def document(guarded):
    return ok(guarded.http.get("/openapi.json"))


@pytest.fixture(scope="module")
def operations(document):
    found = (result.ok() for result in schemathesis.openapi.from_dict(document).get_all_operations())
    return {operation.definition.raw["operationId"]: operation for operation in found}


def write_one_of_each(api, artifact_id):
    extras = {"tags": ["t"], "context": {"thread": "x", "position": 1}, "metadata": {"any": [1]}}
    made = (make(artifact_id, "apples") for make in (memory, topic, experience, skill))
    api.batch("s", *(artifact | extras for artifact in made))
    return artifact_id


def replaced(value, real):
    """With the real value for each key that has one, at any depth. None removes the key."""
    if not isinstance(value, dict):
        return value
    pairs = ((key, inner) for key, inner in value.items() if real.get(key, key) is not None)
    return {key: real[key] if key in real else replaced(inner, real) for key, inner in pairs}


def aim_at_real_data(api, case):
    """Generated ids and preconditions would only ever be refused."""
    spec = case.operation.definition.raw
    artifact_id = write_one_of_each(api, uuid.uuid4().hex) if spec["x-permission"] == "write" else "a"
    real = {"scope_id": "s", "artifact_id": artifact_id, "revision": 1, "query": "apples"}
    real |= {"state_version": 0, "expected_generation": 0, "replacement_artifact_id": "a", "cursor": None}
    real |= {"parent_scope_id": "s", "context_references": ["s"], "idempotency_key": uuid.uuid4().hex}
    real |= {"profile": "contextual", "why": "a"}
    if "{key_id}" in case.path:
        real["key_id"] = ok(api.post("keys", all_scopes=True), 201)["id"]
    if spec["operationId"] == "create_key":
        case.body = {"all_scopes": True, "write": case.body.get("write", False)}
    if "/memories" in case.path:
        real |= {"vector": None, "ttl": None, "expires": None, "if_revision": None, "also": ["t"]}
        real |= {"where": {"kind": "note", "id": {"$nin": ["a", "unembedded"]}}, "ids": None}
        if "id" in case.body:
            real["id"] = "a"
        else:
            case.body = {"search_memories": {"query": ""}}.get(spec["operationId"], {"where": {}}) | case.body
        if spec["operationId"] == "add_memories":
            case.body = {"memories": [replaced(each, real) for each in case.body["memories"]]}
        if spec["operationId"] == "update_memories":
            case.body["set"] |= {"author": "Ada"}
    if spec["operationId"] == "replace_scope_settings":
        real["ttl"] = None  # or later memories would expire under the test
        case.body["profile"] = None
    if spec["operationId"] == "put_batch":
        for number, item in enumerate(case.body["artifacts"]):
            item.pop("memory_id", None)
            item.setdefault("artifact_id", f"generated-{number}")
    if spec["operationId"] == "erase_scope":
        real["scope_id"] = api.new_scope(uuid.uuid4().hex)
    if spec["operationId"] == "add_feedback":
        real |= {
            "search_id": api.try_search("s", "apples").headers["X-Scopefuse-Search-ID"],
            "labels": {"a": 1},
        }
    if spec["operationId"] == "query_artifact_tags":
        real["tags"] = ["t"]
    if spec["operationId"] == "replace_artifact":
        keys = case.body["content"].keys()
        fitting = (name for name, f in FAMILIES.items() if keys - {"schema"} <= f.content.model_fields.keys())
        real["family"] = next(fitting)
    case.path_parameters, case.query, case.body = (
        replaced(part, real) for part in (case.path_parameters, case.query, case.body)
    )
    if "If-Match" in (parameter["name"] for parameter in spec.get("parameters", [])):
        case.headers = {"If-Match": api.http.get(case.formatted_path).headers["ETag"]}


def send(api, case, **headers):
    request = case.as_transport_kwargs(base_url="http://localhost")
    request["headers"].pop("Authorization", None)  # a generated one would hide the client's own
    sent = {name: value.encode("latin-1") for name, value in {**request["headers"], **headers}.items()}
    response = api.http.request(
        request["method"],
        request["url"],
        params=request["params"],
        headers=sent,
        json=request.get("json"),
        content=request.get("data"),
    )
    case.validate_response(response, checks=CHECKS)
    documented = case.operation.definition.raw["responses"][str(response.status_code)]["headers"]
    assert {name for name in OUR_HEADERS if name in response.headers} <= documented.keys()
    return response


def statuses_under_fuzzing(api, operation):
    statuses = set()

    @settings(FUZZING, max_examples=EXAMPLES)
    @given(operation.as_strategy())
    def valid(case):
        statuses.add(send(api, case).status_code)
        aim_at_real_data(api, case)
        response = send(api, case)
        statuses.add(response.status_code)
        if "ETag" in response.headers and case.method == "GET":
            again = send(api, case, **{"If-None-Match": response.headers["ETag"]})
            assert again.status_code == (200 if "details" in response.json() else 304)
        if operation.definition.raw["x-permission"] != "public":
            assert send(api, case, Authorization="Bearer wrong").status_code == 401

    @settings(FUZZING, max_examples=1 + EXAMPLES // 3)
    @given(operation.as_strategy(GenerationMode.NEGATIVE))
    def invalid(case):
        statuses.add(send(api, case).status_code)

    valid()
    if operation.body or operation.query:
        invalid()
    return statuses


def test_every_operation_succeeds_and_fails_as_documented(guarded, operations, subtests):
    assert len(operations) >= 31
    for name, operation in operations.items():
        with subtests.test(name):
            assert min(statuses_under_fuzzing(guarded, operation)) < 300, "no request succeeded"


def test_content_is_tied_to_its_family(document):
    def fits(artifact):
        schema = {"$ref": "#/components/schemas/BatchItem", "components": document["components"]}
        return jsonschema.Draft202012Validator(schema).is_valid(artifact)

    assert fits(topic("a"))
    assert not fits(topic("a") | {"family": "skill"})


def test_the_document_has_our_names_and_shapes(document, operations):
    assert {"search_artifacts", "put_batch", "get_liveness"} <= operations.keys()
    named = set(re.findall(r"#/components/schemas/(\w+)", str(document)))
    assert named == document["components"]["schemas"].keys()
    assert "HTTPValidationError" not in named
    parameters = {p["name"]: p for p in operations["search_artifacts"].definition.raw["parameters"]}
    assert parameters["family"]["schema"]["enum"] == list(FAMILIES)


def test_the_docs_page_needs_no_key_and_names_only_what_is_served(guarded):
    def get(path):
        return guarded.http.get(path, headers={"Authorization": ""})

    page = get("/docs").text
    urls = re.findall(r"""(?:href=|src=|url: )["']([^"']+)""", page)
    assert len(urls) == 4
    for url in urls:
        assert url.startswith(("/docs/", "/openapi.json"))
        assert get(url).status_code == 200
    assert "://" not in page
    assert '"validatorUrl": null' in page
    assert refusal(get("/docs/assets/absent.js"))[:2] == (404, "not_found")
