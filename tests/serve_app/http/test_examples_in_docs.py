import pytest

from serve_app.http.examples import EXAMPLES
from tests.browser import chromium, watched_page
from tests.support import ok, on_a_port

NEED_A_RANDOM_ID = {"revoke_key"}


def down_the_page(document):
    """Swagger UI groups the operations by tag."""
    operations = [
        operation | {"method": method, "path": path}
        for path, by_method in document["paths"].items()
        for method, operation in by_method.items()
    ]
    tags = [operation["tags"] for operation in operations]
    return sorted(operations, key=lambda operation: tags.index(operation["tags"]))


def send_example(api, operation):
    given = {"path": {}, "query": {}, "header": {}}
    for parameter in operation.get("parameters", []):
        value = parameter.get("example", parameter["schema"].get("default"))
        if parameter["required"] or value:
            given[parameter["in"]][parameter["name"]] = (
                parameter["example"] if parameter["required"] else value
            )
    body = operation.get("requestBody")
    return api.http.request(
        operation["method"],
        operation["path"].format(**given["path"]),
        params=given["query"],
        headers=given["header"],
        json=body and body["content"]["application/json"]["example"],
    )


@pytest.mark.parametrize("auth", [False, True])
def test_every_example_succeeds_on_a_new_server(open_api, auth):
    token = ok(open_api().post("keys", admin=True), 201)["token"]
    (api := open_api(auth=auth)).http.headers["Authorization"] = f"Bearer {token}"
    operations = {each["operationId"]: each for each in down_the_page(ok(api.http.get("/openapi.json")))}
    assert EXAMPLES.keys() <= operations.keys()
    answers = {
        name: send_example(api, each) for name, each in operations.items() if name not in NEED_A_RANDOM_ID
    }
    assert {name: answer.text for name, answer in answers.items() if not answer.is_success} == {}
    assert answers["search_memories"].json()["results"][0]["id"] == "seat"
    assert "nothing was stored" in answers["add_feedback"].json()["note"]


@pytest.mark.slow
def test_the_first_examples_succeed_as_swagger_ui_sends_them(tmp_path, minilm):
    with on_a_port(tmp_path, [minilm]) as api, chromium() as browser, watched_page(browser) as page:

        def send(name):
            block = page.locator(f".opblock[id$=-{name}]")
            for control in (".opblock-summary-control", ".try-out__btn"):
                block.locator(control).click()
            with page.expect_response("**/v1/**") as waiting:
                block.locator(".execute").click()
            assert waiting.value.ok, waiting.value.text()
            return waiting.value.json()

        page.goto(f"{api.url}/docs")
        send("add_memories")
        assert send("search_memories")["results"][0]["id"] == "seat"
        assert send("search_artifacts")["results"][0]["artifact_id"] == "seat"
