import asyncio

import httpx
import pytest
from starlette.responses import PlainTextResponse

from cluster.ray_runtime.direct_ingress import SECRET_HEADER, close_server, guarded, start_server
from cluster.ray_runtime.internals import Ingress
from tests.support import free_port


def test_a_port_is_not_shared_and_can_be_taken_again_at_once():
    options = Ingress(PlainTextResponse("hello"), "127.0.0.1", free_port(), 90, "", None, None)

    async def run():
        task, server = start_server(options)
        while not server.started:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        with pytest.raises(RuntimeError, match="Failed to bind"):
            start_server(options)
        async with httpx.AsyncClient(trust_env=False) as http:
            response = await http.get(f"http://127.0.0.1:{options.port}")
            assert not close_server(None)
            await task  # the server closes the connection first, which leaves its port in TIME_WAIT
        return response.text, "server" in response.headers, close_server(None)

    assert [asyncio.run(run()) for _ in range(2)] == [("hello", False, True)] * 2


def test_behind_a_proxy_only_requests_with_the_secret_are_answered_and_counted():
    counts = []
    app = guarded(
        Ingress(PlainTextResponse("ours"), "", 0, 90, "", PlainTextResponse("Serve's"), counts.append),
        "sesame",
    )

    async def ask(path, secret):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            response = await http.get(
                f"http://replica{path}", headers={SECRET_HEADER: secret} if secret else {}
            )
        return response.status_code, response.text

    assert [asyncio.run(ask(path, own)) for path in ("/", "/-/healthz") for own in (None, "guess")] == [
        (403, "")
    ] * 4
    assert [asyncio.run(ask(path, "sesame")) for path in ("/", "/-/healthz")] == [
        (200, "ours"),
        (200, "Serve's"),
    ]
    assert counts == [1, -1]
