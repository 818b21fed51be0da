import asyncio
import inspect
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from starlette.responses import Response

import scopefuse
from schemas.api.keys import CreateKey
from scopefuse import (
    AccessError,
    AsyncClient,
    Client,
    Error,
    InvalidRequestError,
    Memory,
    NotFoundError,
    UnavailableError,
)
from tests.support import free_port, on_a_port

NOON = datetime(2025, 3, 4, 12, tzinfo=UTC)


class Blocking:
    """An AsyncClient without `await`, so that both clients take the same tests."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        return lambda *arguments, **options: self._runner.run(
            getattr(self._client, name)(*arguments, **options)
        )


@pytest.fixture(params=["sync", "async"])
def connect(request, monkeypatch):
    monkeypatch.setattr("scopefuse.client.exchange.FIRST_PAUSE_SECONDS", 0)
    with ExitStack() as stack:

        def connect(url, **options):
            if request.param == "sync":
                return stack.enter_context(Client(url, **options))
            client = Blocking(stack.enter_context(asyncio.Runner()), AsyncClient(url, **options))
            stack.callback(client.aclose)
            return client

        yield connect


def test_a_memory_is_added_found_read_and_deleted(connect, tmp_path, minilm):
    scope, facts = "团队 #1?", {"tags": ["pets"], "metadata": {"n": 1}, "time": NOON, "author": "Ada"}
    with on_a_port(tmp_path, [minilm]) as api:
        client = connect(api.url)
        id_ = client.add(scope, "The puppy is ill.", **facts)
        assert client.add_many(scope, [{"id": "a%b?", "text": "Invoices close on Friday."}]) == ["a%b?"]
        (hit,) = client.search(scope, "sick dog")
        assert (hit.id, hit.tags, hit.time, 0 < hit.score <= 1) == (id_, ["pets"], NOON, True)
        assert (
            client.search(scope, "sick dog", mode="text") == client.search(scope, "puppy", until=NOON) == []
        )
        assert client.get(scope, id_) == Memory(
            id=id_, revision=1, text="The puppy is ill.", kind="note", **facts
        )
        assert client.scopes() == [scope]
        client.delete(scope, "a%b?")
        for missing in (client.get, client.delete):
            with pytest.raises(NotFoundError):
                missing(scope, "a%b?")


def test_without_a_model_it_searches_text_and_every_page_of_scopes_is_read(connect, tmp_path, monkeypatch):
    monkeypatch.setattr("scopefuse.client.operations.PAGE", 2)
    with on_a_port(tmp_path) as api:
        client = connect(api.url)
        for scope in "abcde":
            client.add(scope, "apples", id="m")
        assert ([hit.id for hit in client.search("a", "apples")], client.scopes()) == (["m"], list("abcde"))


def test_errors_have_a_class_and_the_path_of_the_parameter(connect, tmp_path):
    with on_a_port(tmp_path, auth=True) as api:
        key = api.engine.keyring.create(CreateKey(write=True, scopes=["s"]))
        (client := connect(api.url, token=key.token)).add("s", "text")
        for fail, kind, parameter in [
            (lambda: client.search("s", "q", tags=["ok", ""]), InvalidRequestError, "filters.tags.1"),
            (lambda: client.search("s", "q", mode="vector"), InvalidRequestError, "mode"),
            (lambda: client.add("s", " "), InvalidRequestError, "artifacts.0.content.text"),
            (lambda: client.add("s", "text", tags="word"), InvalidRequestError, "artifacts.0.tags"),
            (lambda: client.add("s", "text", tag=["typo"]), InvalidRequestError, "tag"),
            (lambda: client.add("s", "text", metadata={(1, 2): 3}), InvalidRequestError, "body"),
            (lambda: client.add_many("s", {"text": "alone"}), InvalidRequestError, "memories"),
            (lambda: client.delete("s", ".."), InvalidRequestError, "id"),
            (lambda: client.get("s", "x" * 100_000), InvalidRequestError, "id"),
            (lambda: client.search("other", "q"), AccessError, None),
            (lambda: connect(api.url).scopes(), AccessError, None),
            (lambda: connect(f"http://127.0.0.1:{free_port()}").scopes(), UnavailableError, None),
            (lambda: connect("localhost:8000"), InvalidRequestError, "url"),
            (lambda: connect(None), InvalidRequestError, "url"),
            (lambda: connect(api.url, timeout=None), InvalidRequestError, "timeout"),
        ]:
            with pytest.raises(kind) as raised:
                fail()
            assert raised.value.parameter == parameter


def test_a_write_whose_answer_was_lost_is_repeated_without_harm(connect, tmp_path):
    losses = []

    def losing_answers(app):
        async def answer(scope, receive, send):
            if scope["type"] == "http" and losses:
                await app(scope, receive, lambda _: asyncio.sleep(0))
                await Response(status_code=losses.pop())(scope, receive, send)
            else:
                await app(scope, receive, send)

        return answer

    with on_a_port(tmp_path, wrap=losing_answers) as api:
        client = connect(api.url, retries=2)
        losses[:] = 502, 503
        id_ = client.add("s", "apples")
        assert [(hit.id, hit.revision) for hit in client.search("s", "apples")] == [(id_, 1)]
        losses[:] = [502]
        client.delete("s", id_)
        losses[:] = [502] * 4
        with pytest.raises(UnavailableError):
            client.scopes()
        assert losses == [502]

        # What a proxy says in the server's place is no proof of an erasure.
        for statuses in ([404, 502], [204]):
            losses[:] = statuses
            with pytest.raises(Error, match="not as scopefuse does"):
                client.delete("s", id_)


def test_it_imports_no_other_package_of_ours_nor_ray_or_lance():
    program = "import sys; from scopefuse import *; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "httpx" in loaded
    assert {
        "ray",
        "lance",
        "lancedb",
        "pyarrow",
        "schemas",
        "retrieval",
        "cluster",
        "serve_app",
        "jobs",
    }.isdisjoint(loaded)


def test_the_public_names_are_the_documented_ones():
    methods = {"add", "add_many", "search", "get", "delete", "scopes"}
    assert {name for name in dir(Client) if name[0] != "_"} == methods | {"close"}
    assert {name for name in dir(AsyncClient) if name[0] != "_"} == methods | {"aclose"}
    assert list(inspect.signature(Client.get).parameters) == ["self", "scope", "id"]
    assert len(scopefuse.__all__) == len([getattr(scopefuse, name) for name in scopefuse.__all__]) == 10
