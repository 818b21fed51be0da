"""MCP over HTTP. Its messages are JSON-RPC, which OpenAPI has no use for."""

import importlib
import json

import httpx
from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Scope, Send

from cluster.concurrency.threads import COMPUTING, READING
from schemas.api.mcp import MAX_MESSAGE_BYTES, Message
from schemas.errors import ScopefuseError
from schemas.fields import ScopeId
from schemas.json import Json
from serve_app.http.dispatch import THREAD_BYTES
from serve_app.http.responses import MCP_PATH
from serve_app.http.state import context_of
from serve_app.mcp.tools import Tools
from serve_app.routes.dependencies import Route, needs

PASSED_ON = b"host", b"authorization", b"content-type"

router = APIRouter(route_class=Route, include_in_schema=False)


@router.post(MCP_PATH, openapi_extra=needs("read", MAX_MESSAGE_BYTES))
async def mcp(scope_id: ScopeId, message: Message, request: Request) -> Response:
    context = context_of(request.scope)
    headers = [(name, value) for name, value in context.headers.items() if name in PASSED_ON]

    async def call_api(method: str, path: str, body: Json | None) -> Json:
        """In this process, as the same caller."""
        call = httpx.Request(method, f"http://scopefuse{path}", headers=headers, content=json.dumps(body))
        response = await httpx.ASGITransport(context.application).handle_async_request(call)
        content = await response.aread()
        answer = await COMPUTING.run_if(len(content) > THREAD_BYTES, scope_id, _parsed_in_slices, content)
        if response.is_error:
            raise ScopefuseError(**answer["error"], status=response.status_code)
        return answer

    await READING.run(scope_id, importlib.import_module, "serve_app.mcp.server")
    return _Exchange(Tools(call_api, scope_id), message)


def _parsed_in_slices(content: bytes) -> Json:
    """The hook is Python, so other threads get a turn after each object."""
    answer: Json = json.loads(content, object_hook=lambda fields: fields)
    return answer


class _Exchange(Response):
    """Does its work as it is sent, after admission: its tool's own request must not wait for the place it holds."""

    def __init__(self, tools: Tools, message: Message) -> None:
        super().__init__()
        self._tools, self._message = tools, message

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from serve_app.mcp.server import answer_over_http

        unread = [{"type": "http.request", "body": self._message.encoded.encode()}]

        async def receive_again() -> Json:
            return unread.pop() if unread else dict(await receive())

        await answer_over_http(self._tools, scope, receive_again, send)
