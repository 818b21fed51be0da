import asyncio
from types import SimpleNamespace

import httpx
import pytest
from starlette.responses import PlainTextResponse

from cluster.ray_runtime.direct_ingress import close_server, start_server
from tests.support import free_port


def test_a_port_is_not_shared_and_can_be_taken_again_at_once():
    options = SimpleNamespace(host="127.0.0.1", port=free_port(), keep_alive_timeout_s=90)

    async def run():
        task, server = start_server(PlainTextResponse("hello"), options)
        while not server.started:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        with pytest.raises(RuntimeError, match="Failed to bind"):
            start_server(PlainTextResponse("other"), options)
        async with httpx.AsyncClient(trust_env=False) as http:
            response = await http.get(f"http://127.0.0.1:{options.port}")
            assert not close_server(None)
            await task  # the server closes the connection first, which leaves its port in TIME_WAIT
        return response.text, "server" in response.headers, close_server(None)

    assert [asyncio.run(run()) for _ in range(2)] == [("hello", False, True)] * 2
