import asyncio
from contextlib import ExitStack

import pytest

from scopefuse import AsyncClient, Client
from tests.support import on_a_port


class Blocking:
    """An AsyncClient without `await`, so that both clients take the same tests."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        return lambda *arguments, **options: self._runner.run(
            getattr(self._client, name)(*arguments, **options)
        )

    def list(self, *arguments, **options):
        async def step():
            return await anext(memories, None)

        memories = self._client.list(*arguments, **options)
        return iter(lambda: self._runner.run(step()), None)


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


@pytest.fixture
def client(connect, tmp_path):
    with on_a_port(tmp_path) as api:
        yield connect(api.url)
