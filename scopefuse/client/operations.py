"""What the clients' methods do. Their signatures and documentation are those of the methods."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, Unpack

from scopefuse.client.errors import Error, InvalidRequestError, invalid_argument
from scopefuse.client.exchange import Call, Operation, Reply, path_of
from scopefuse.client.memories import Facts, Hit, Memory, NewMemory, Tags, memory_fields

FAMILY = "atomic-memory"
DEFAULT_KIND = "note"
CONTEXT = ("thread", "position", "time", "author")
PAGE = 100


def add(scope: str, text: str, **facts: Unpack[Facts]) -> Operation[str]:
    """Store a memory and return its id. The scope is created if it is new, and a known id gets a new revision."""
    (id_,) = yield from add_many(scope, [{"text": text, **facts}])
    return id_


def add_many(scope: str, memories: Iterable[NewMemory]) -> Operation[list[str]]:
    """Store up to 1,000 memories, all or none, and return their ids."""
    # Ids are picked here, so that a retry cannot store a memory twice.
    if artifacts := [_artifact(memory) for memory in memories]:
        yield Call("POST", path_of("scopes", ("scope", scope), "batch"), {"artifacts": artifacts})
    return [artifact["artifact_id"] for artifact in artifacts]


def search(
    scope: str,
    query: str,
    *,
    limit: int = 10,
    mode: Literal["text", "vector", "hybrid"] | None = None,
    profile: str | None = None,
    min_score: float | None = None,
    kind: str | None = None,
    tags: Tags | None = None,
    thread: str | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
) -> Operation[list[Hit]]:
    """The best memories first. Without a mode it is hybrid where the server has the scope's model, and else text.

    A memory must have all of the tags.
    """
    path = path_of("scopes", ("scope", scope), "artifacts", FAMILY, "search")
    filters = _given(kind=kind, tags=tags or None, thread=thread, since=since, until=until)
    body = _given(
        query=query, limit=limit, profile=profile, min_score=min_score, filters=filters, include_scores=True
    )
    reply = yield from search_with_fallback(path, body | _given(mode=mode))
    went_without = tuple(reply.headers.get_list("X-Scopefuse-Degraded", split_commas=True))
    return [
        Hit(
            **memory_fields(result, result["lineage"]),
            score=result["scores"]["retrieval"],
            went_without=went_without,
        )
        for result in reply.body["results"]
    ]


def search_with_fallback(
    path: str, body: dict[str, Any], on_fallback: Callable[[Error], None] = lambda _: None
) -> Operation[Reply]:
    """The search route has no mode `auto`: a body without a mode goes as hybrid, and as text if that is refused."""
    try:
        return (yield Call("POST", path, {"mode": "hybrid"} | body))
    except InvalidRequestError as refusal:
        if "mode" in body or refusal.parameter != "mode":
            raise
        on_fallback(refusal)
    return (yield Call("POST", path, body | {"mode": "text"}))


def get(scope: str, id: str) -> Operation[Memory]:
    """The newest revision."""
    reply = yield Call("GET", memory_path(scope, id), params={"include_details": "true"})
    return Memory(**memory_fields(reply.body, reply.body["details"]))


def delete(scope: str, id: str) -> Operation[None]:
    """Erase a memory for good, with its history."""
    yield Call("DELETE", memory_path(scope, id))


def scopes() -> Operation[list[str]]:
    """The ids of the scopes that the key opens, in order."""
    return [scope["scope_id"] for scope in (yield from every_item(path_of("scopes")))]


def every_item(path: str) -> Operation[list[dict[str, Any]]]:
    items, cursor = [], None
    while True:
        page = (yield Call("GET", path, params=_given(limit=PAGE, cursor=cursor))).body
        items += page["items"]
        if (cursor := page["next_cursor"]) is None:
            return items


def memory_path(scope: str, id: str) -> str:
    return path_of("scopes", ("scope", scope), "artifacts", FAMILY, ("id", id))


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _artifact(given: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise invalid_argument("memories", "must be a list of dictionaries, such as [{'text': 'A fact.'}]")
    for unknown in given.keys() - NewMemory.__annotations__.keys():
        raise invalid_argument(
            unknown, f"is no field of a memory; there are: {', '.join(NewMemory.__annotations__)}"
        )
    memory = _given(**given)
    return _given(
        family=FAMILY,
        artifact_id=memory.get("id", f"mem_{uuid.uuid4().hex}"),
        content=_given(kind=memory.get("kind", DEFAULT_KIND), text=memory.get("text")),
        tags=memory.get("tags"),
        metadata=memory.get("metadata"),
        context={name: memory[name] for name in CONTEXT if name in memory} or None,
    )
