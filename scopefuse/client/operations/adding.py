"""Storing any number of memories, in parts that the server takes."""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

from scopefuse.client.encoding import encoded, given, refuse_unknown, with_ttl_in_seconds
from scopefuse.client.errors import ConflictError, Error, UnavailableError, invalid_argument
from scopefuse.client.exchange import Call, Operation, path_of
from scopefuse.client.memories import Facts, IfExists, NewMemory, checked_id

PART_MEMORIES = 1000
PART_BYTES = 16 * 2**20

Part = dict[str, tuple[int, bytes]]
"""By id, each memory's index in the caller's input, and its JSON."""


def add(scope: str, text: str, **facts: Unpack[Facts]) -> Operation[str]:
    """Store a memory and return its id. For a known id, the fields that are left out keep their values."""
    refuse_unknown(facts, Facts)
    (id_,) = yield from add_many(scope, [{"text": text, **facts}])
    return id_


def add_many(
    scope: str, memories: Iterable[NewMemory], *, if_exists: IfExists | None = None
) -> Operation[list[str]]:
    """Store any number of memories, and return their ids.

    They go in parts of up to 1,000, each all or none. An error's `stored` says how many came before its part.
    A memory is merged into a known one of its id, unless `if_exists` says to replace, skip or refuse it.
    """
    if isinstance(memories, Mapping | str) or not isinstance(memories, Iterable):
        raise invalid_argument("memories", "must be a list of dictionaries, such as [{'text': 'A fact.'}]")
    return (yield from store(scope, enumerate(memories), "memories", if_exists))


def store(
    scope: str,
    numbered: Iterable[tuple[int, Mapping[str, Any]]],
    name: str,
    if_exists: IfExists | None = None,
) -> Operation[list[str]]:
    """An error names a memory by the caller's `name` for the input, and its number."""
    path = path_of("scopes", ("scope", scope), "memories")
    opening, closing = encoded(given(if_exists=if_exists, memories=[])).removesuffix(b"]}"), b"]}"
    ids: list[str] = []
    try:
        for part in _parts(numbered, name, PART_BYTES - len(opening + closing)):
            body = opening + b",".join(json for _, json in part.values()) + closing
            try:
                reply = yield Call("POST", path, body)
            except Error as error:
                if isinstance(error, ConflictError) and error.is_of_a_repeat:
                    raise UnavailableError(
                        f"an answer was lost, and {error}, perhaps from this call"
                    ) from None
                _renumber(error, name, [index for index, _ in part.values()])
                raise
            ids += reply.body["ids"] if if_exists == "skip" else part
    except Exception as error:
        remark = f"the first {len(ids):,} were stored"
        if isinstance(error, Error) and ids:
            error.stored, error.args = len(ids), (f"{error} ({remark})",)
        elif ids:  # the caller's iterator failed
            error.add_note(f"scopefuse: {remark}")
        raise
    return ids


def _parts(numbered: Iterable[tuple[int, Mapping[str, Any]]], name: str, most: int) -> Iterator[Part]:
    """Each holds at most `most` bytes, commas included."""
    room = most
    part, first_indexes = Part(), dict[str, int]()
    for index, memory in numbered:
        id_, json = _prepared(memory, place := f"{name}.{index}")
        # The server would see a repeat only within one part.
        if (first := first_indexes.setdefault(id_, index)) != index:
            raise invalid_argument(f"{place}.id", f"repeats the id of {name}.{first}")
        if len(json) >= most:
            raise invalid_argument(place, f"takes {len(json)} bytes as JSON; a request holds {PART_BYTES}")
        if len(json) >= room:
            yield part
            part, room = Part(), most
        part[id_] = index, json
        room -= len(json) + 1
        if len(part) == PART_MEMORIES:
            yield part
            part, room = Part(), most
    if part:
        yield part


def _prepared(memory: object, place: str) -> tuple[str, bytes]:
    if not isinstance(memory, Mapping):
        raise invalid_argument(place, "must be a dictionary, such as {'text': 'A fact.'}")
    refuse_unknown(memory, NewMemory, f"{place}.")
    # The id is picked here, so that a retry cannot store a memory twice.
    fields = {"id": f"mem_{uuid.uuid4().hex}"} | given(**with_ttl_in_seconds(memory))
    # A memory that is replaced keeps its expiry, unless that is given as None.
    fields |= {name: None for name in ("expires", "ttl") if name in memory and name not in fields}
    return checked_id(fields["id"], f"{place}.id"), encoded(fields, place)


def _renumber(error: Error, name: str, indexes: list[int]) -> None:
    """The server counts from the start of the part."""
    for problem in (error.details or {}).get("errors", ()):
        match problem["loc"]:
            case ["memories", int(number), *inner]:
                problem["loc"] = [name, indexes[number], *inner]
    error.args = (re.sub(r"^memories\.(\d+)", lambda at: f"{name}.{indexes[int(at[1])]}", str(error)),)
