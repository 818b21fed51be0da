"""One scope's memories as tools of the Model Context Protocol. No tool takes a scope."""

from importlib.metadata import version
from typing import Annotated, TypeVar

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from schemas.errors import ScopefuseError, SetupError
from schemas.families import ATOMIC
from schemas.fields import MemoryId, artifact_id_of
from schemas.storage.records import ACTIVE, FORGOTTEN
from scopefuse.cli.backends.remote import RemoteBackend
from scopefuse.client import Error, Hit, NotFoundError
from scopefuse.client.errors import no_such_memory
from scopefuse.client.exchange import Call, Operation, path_of
from scopefuse.client.operations import adding, reading

Result = TypeVar("Result")

MOST_RESULTS = 20
# Of a model's context. Together they keep an answer under 20,000 characters.
ANSWER_CHARACTERS = 16_000
TEXT_CHARACTERS = 2000
ERROR_CHARACTERS = 500

Tags = Annotated[list[str], Field(max_length=16)]


class Found(BaseModel):
    id: str
    text: str
    is_cut: bool = Field(description="Whether this is only the part of a long memory that matched.")
    tags: list[str]
    time: str
    score: float


class Findings(BaseModel):
    memories: list[Found] = Field(description="The best first.")
    left_out: int = Field(description="Further matches, for which the answer had no room.")


class Done(BaseModel):
    id: str


def memory_server(server: RemoteBackend, scope: str) -> MCPServer[None]:
    instructions = "Long-term memory. Search it for what was said before, and remember what should last."
    tools: MCPServer[None] = MCPServer(
        "scopefuse", instructions=instructions, version=version("scopefuse"), log_level="WARNING"
    )

    async def run(operation: Operation[Result]) -> Result:
        try:
            return await server.run(operation)
        except (ScopefuseError, SetupError) as error:
            raise ToolError(str(error)[:ERROR_CHARACTERS]) from None

    @tools.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
    async def search(
        query: Annotated[str, Field(description="A question or keywords, in English or Chinese.")],
        limit: Annotated[int, Field(ge=1, le=MOST_RESULTS)] = 5,
        tags: Annotated[Tags | None, Field(description="Only memories that have all of these.")] = None,
    ) -> Findings:
        """Find stored memories by their words and their meaning. None comes back if none is relevant."""
        return _within_bounds(await run(reading.search(scope, query, limit=limit, tags=tags)))

    @tools.tool(annotations=ToolAnnotations(destructive_hint=False, open_world_hint=False))
    async def remember(
        text: Annotated[
            str, Field(description="A fact that makes sense by itself, or a document of up to 256 KiB.")
        ],
        tags: Tags | None = None,
    ) -> Done:
        """Store a new memory."""
        return Done(id=await run(adding.add(scope, text, tags=tags or [])))

    @tools.tool(
        annotations=ToolAnnotations(destructive_hint=True, idempotent_hint=True, open_world_hint=False)
    )
    async def forget(id: Annotated[MemoryId, Field(description="As search or remember gave it.")]) -> Done:
        """Take a memory out of every later search."""
        await run(_forget(scope, id))
        return Done(id=id)

    return tools


def _forget(scope: str, id: str) -> Operation[None]:
    """Not an erasure, so that an operator can undo an agent's mistake."""
    path = path_of("scopes", ("scope", scope), "artifacts", ATOMIC.name, ("id", artifact_id_of(id)), "state")
    try:
        state = (yield (read_state := Call("GET", path))).body
    except NotFoundError:  # which would name the hash
        raise no_such_memory(id) from None
    if state["state"] != ACTIVE:
        return
    target = {"artifact": state["artifact"], "state_version": state["state_version"]}
    change = {"scope_id": scope, "target": target, "state": FORGOTTEN}
    try:
        yield Call("POST", path_of("atomic-memory", "lifecycle"), change)
    except Error as error:
        # Another call may have forgotten it first, or an attempt whose answer was lost.
        if error.status != 409 or (yield read_state).body["state"] == ACTIVE:
            raise


def _within_bounds(hits: list[Hit]) -> Findings:
    memories, room = [], ANSWER_CHARACTERS
    for hit in hits:
        text = (
            hit.text if len(hit.text) <= TEXT_CHARACTERS else hit.text[slice(*hit.passage)][:TEXT_CHARACTERS]
        )
        found = Found(
            id=hit.id,
            text=text,
            is_cut=text != hit.text,
            tags=hit.tags,
            time=(hit.time or hit.created).isoformat(),
            score=round(hit.score, 3),
        )
        if (room := room - len(found.model_dump_json(indent=2))) < 0:
            break
        memories.append(found)
    return Findings(memories=memories, left_out=len(hits) - len(memories))
