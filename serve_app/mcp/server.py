"""The tools behind the MCP SDK. It takes half a second and 30 MB to import, so this module is imported late."""

import functools
import re
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, get_type_hints

from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from mcp.types import (
    INVALID_PARAMS,
    CallToolRequestParams,
    CallToolResult,
    ListToolsResult,
    TextContent,
    Tool,
    ToolAnnotations,
)
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import WithDefaultSchema
from starlette.types import Receive, Scope, Send

from schemas.api.mcp import MAX_MESSAGE_BYTES
from schemas.errors import ScopefuseError, SetupError
from schemas.fields import refusing_invalid
from serve_app.mcp.answers import encoded
from serve_app.mcp.tools import Tools

INSTRUCTIONS = "Long-term memory. Search it for what was said before, and remember what should last."
ERROR_CHARACTERS = 500
PLACE_IN_THE_ROUTE = re.compile(r"^(memories\.0|set)\.")  # before the name of a tool's argument

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_ADDS = ToolAnnotations(destructive_hint=False, open_world_hint=False)
_CHANGES = ToolAnnotations(destructive_hint=True, idempotent_hint=True, open_world_hint=False)
ANNOTATIONS = {"search": _READS, "list": _READS, "remember": _ADDS, "update": _CHANGES, "forget": _CHANGES}


class _LeanSchema(GenerateJsonSchema):
    """A model reads these schemas in every turn."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: WithDefaultSchema) -> JsonSchemaValue:
        return {key: value for key, value in super().default_schema(schema).items() if value is not None}


@functools.cache
def _shapes(name: str) -> tuple[type[BaseModel], type[BaseModel]]:
    """Of a tool's arguments, and of its answer."""
    hints = get_type_hints(getattr(Tools, name))
    return hints["arguments"], hints["return"]


@functools.cache
def _described(name: str) -> Tool:
    arguments, answer = (shape.model_json_schema(schema_generator=_LeanSchema) for shape in _shapes(name))
    return Tool(
        name=name,
        description=getattr(Tools, name).__doc__,
        input_schema=arguments,
        output_schema=answer,
        annotations=ANNOTATIONS[name],
    )


async def _list_tools(*_: object) -> ListToolsResult:
    return ListToolsResult(tools=list(map(_described, ANNOTATIONS)))


async def _call_tool(tools: Tools, _: object, call: CallToolRequestParams) -> CallToolResult:
    if call.name not in ANNOTATIONS:
        raise MCPError(INVALID_PARAMS, f"there is no such tool; the tools are {', '.join(ANNOTATIONS)}")
    tool: Callable[[BaseModel], Awaitable[BaseModel]] = getattr(tools, call.name)
    try:
        with refusing_invalid():
            arguments = _shapes(call.name)[0].model_validate(call.arguments or {})
        answer = await tool(arguments)
    except (ScopefuseError, SetupError) as error:
        cause = PLACE_IN_THE_ROUTE.sub("", str(error))[:ERROR_CHARACTERS]
        return CallToolResult(content=[TextContent(text=cause)], is_error=True)
    structured = answer.model_dump(exclude_none=True)
    return CallToolResult(content=[TextContent(text=encoded(answer))], structured_content=structured)


_VERSION = version("scopefuse")


def _server(tools: Tools) -> Server[Any]:
    return Server(
        "scopefuse",
        version=_VERSION,
        instructions=INSTRUCTIONS,
        on_list_tools=_list_tools,
        on_call_tool=functools.partial(_call_tool, tools),
    )


async def serve_stdio(tools: Tools) -> None:
    server = _server(tools)
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


async def answer_over_http(tools: Tools, scope: Scope, receive: Receive, send: Send) -> None:
    """Without a session, so that any replica can answer any message."""
    # A message was encoded again in ASCII, which at most triples its size.
    transport = StreamableHTTPSessionManager(
        _server(tools), json_response=True, stateless=True, max_request_body_size=4 * MAX_MESSAGE_BYTES
    )
    async with transport.run():
        await transport.handle_request(scope, receive, send)
