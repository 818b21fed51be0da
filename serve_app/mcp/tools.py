"""The tools. They call the HTTP API, so its permissions, limits and metrics hold for them too."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote

from schemas.api.mcp import Done, Filters, Findings, Forget, List, Listing, Remember, Search, Update
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC
from schemas.fields import artifact_id_of, microseconds
from schemas.json import Json
from schemas.storage.records import ACTIVE, FORGOTTEN
from serve_app.mcp import answers

FETCHED_CHARACTERS = 2_000_000  # which an event loop parses in a few milliseconds

Api = Callable[[str, str, Json | None], Awaitable[Any]]
"""Takes a method, a path and a body. Gives the answer's JSON, or raises a `ScopefuseError`."""


class Tools:
    """None takes a scope. Their docstrings are what the model reads."""

    def __init__(self, api: Api, scope_id: str) -> None:
        self._api = api
        self._scope_id = scope_id
        self._path = f"/v1/scopes/{quote(scope_id, safe='')}"

    async def search(self, arguments: Search) -> Findings:
        """Find stored memories by their words and their meaning. None comes back if none is relevant."""
        body = arguments.model_dump(include={"query", "limit", "around", "now"})
        body |= {"where": _where(arguments), "max_chars": FETCHED_CHARACTERS}
        return answers.findings(await self._memories("/search", body))

    async def list(self, arguments: List) -> Listing:
        """Go through stored memories in order, the newest first: all, a thread, a period, or some by id."""
        body = arguments.model_dump(include={"ids", "order", "limit", "cursor"})
        body |= {"where": _where(arguments), "state": ACTIVE}
        while True:
            page = await self._memories("/list", body)
            memories = answers.listed(page["items"], arguments.text_offset)
            if len(memories) == len(page["items"]):
                return Listing(memories=memories, count=page["count"], next_cursor=page["next_cursor"])
            body["limit"] = len(memories)  # so that the cursor skips none

    async def remember(self, arguments: Remember) -> Done:
        """Store a new memory."""
        id_ = f"mem_{uuid.uuid4().hex}"  # picked here, so that a retry stores nothing twice
        await self._memories("", {"memories": [arguments.model_dump() | {"id": id_}]})
        return Done(id=id_)

    async def update(self, arguments: Update) -> Done:
        """Correct a memory. What is left out stays, and so do keys of `metadata` unless they are set to null."""
        changes = arguments.model_dump(exclude={"id"}, exclude_unset=True)
        if not changes:
            raise ScopefuseError("invalid_request", "give a field to change, such as text")
        if (await self._state(arguments.id))["state"] != ACTIVE:
            raise ScopefuseError("invalid_request", "that memory has been forgotten; remember it anew")
        if not (await self._memories("/update", {"ids": [arguments.id], "set": changes}))["count"]:
            raise _no_such_memory(arguments.id)
        return Done(id=arguments.id)

    async def forget(self, arguments: Forget) -> Done:
        """Take a memory out of every later search and list."""
        # Not an erasure, so that an operator can undo an agent's mistake.
        state = await self._state(arguments.id)
        target = {"artifact": state["artifact"], "state_version": state["state_version"]}
        change = {"scope_id": self._scope_id, "target": target, "state": FORGOTTEN}
        try:
            await self._api("POST", "/v1/atomic-memory/lifecycle", change)
        except ScopefuseError as error:
            # Another call may have forgotten it first, or an attempt whose answer was lost.
            if error.status != 409 or (await self._state(arguments.id))["state"] == ACTIVE:
                raise
        return Done(id=arguments.id)

    async def _memories(self, route: str, body: Json) -> Any:
        return await self._api("POST", f"{self._path}/memories{route}", body)

    async def _state(self, id_: str) -> Any:
        path = f"{self._path}/artifacts/{ATOMIC.name}/{quote(artifact_id_of(id_), safe='')}/state"
        try:
            return await self._api("GET", path, None)
        except ScopefuseError as error:
            if error.status == 404:  # which would name the id's hash
                raise _no_such_memory(id_) from None
            raise


def _where(filters: Filters) -> Json | None:
    since, until = filters.since, filters.until
    if since and until and microseconds(until) <= microseconds(since):
        raise ScopefuseError("invalid_request", "until: must lie after since, and is itself excluded")
    tests: list[Json | None] = [
        filters.where,
        *({name: value} for name in ("kind", "thread", "author") if (value := getattr(filters, name))),
        *({"tags": tag} for tag in filters.tags or ()),
        *({"time": {operator: time}} for operator, time in (("$gte", since), ("$lt", until)) if time),
    ]
    return {"$and": given} if (given := list(filter(None, tests))) else None


def _no_such_memory(id_: str) -> ScopefuseError:
    return ScopefuseError("artifact_not_found", f"the scope has no memory {id_!r}")
