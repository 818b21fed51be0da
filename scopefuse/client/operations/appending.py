"""Appending messages to a thread, without storing one twice."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from scopefuse.client.encoding import refuse_unknown
from scopefuse.client.errors import invalid_argument
from scopefuse.client.exchange import Operation, Page
from scopefuse.client.filters import checked_label
from scopefuse.client.memories import Memory, SharedFacts
from scopefuse.client.messages import Message, Stored, lie_at, messages_with_text, overlap
from scopefuse.client.operations.adding import store
from scopefuse.client.operations.reading import list_

IDS_AT_ONCE = 1000


def add_messages(
    scope: str, messages: Iterable[object], *, thread: str, **facts: Unpack[SharedFacts]
) -> Operation[list[str]]:
    """Append OpenAI-style messages to a thread, and return the id of each that has text.

    Those that the thread already ends with are not stored again, so the whole history can be sent each turn.
    """
    refuse_unknown(facts, SharedFacts)
    if not (said := list(messages_with_text(messages, checked_label(thread, "thread")))):
        return []
    start, repeated, stored = yield from _align(scope, thread, said)
    known = {memory.id: memory for memories in stored.values() for memory in memories}
    known |= yield from _by_id(scope, [m.own_id for m in said if m.own_id and m.own_id not in known])
    ids, writes, position = [], list[tuple[int, dict[str, Any]]](), start
    for number, message in enumerate(said):
        if memory := known.get(message.own_id or ""):
            if memory.thread != thread:
                reason = "is that of a memory outside this thread, which it would replace"
                raise invalid_argument(f"messages.{message.number}.id", reason)
            if memory.text != message.text:
                writes.append((message.number, {"id": memory.id, "text": message.text}))
        ids.append(memory.id if memory else message.id_at(position))
        if number < repeated:
            ids[-1] = twin.id if (twin := message.stored_as(position, stored)) else ids[-1]
        elif memory:
            position = max(position, 1 + (memory.position or 0))
            continue
        else:
            own = {"id": ids[-1], "text": message.text, "author": message.author, "position": position}
            writes.append((message.number, {**facts, **own, "thread": thread}))
        position += 1
    # Only a listing by id shows a forgotten message, which writing it would bring back.
    forgotten = yield from _by_id(scope, [new["id"] for _, new in writes if new["id"] not in known])
    yield from store(scope, [(n, new) for n, new in writes if new["id"] not in forgotten], "messages")
    return ids


def _align(scope: str, thread: str, said: Sequence[Message]) -> Operation[tuple[int, int, Stored]]:
    """The first message's position, how many of them the thread has had, and what it holds there."""
    count = len(said)
    in_thread = {"thread": thread, "position": {"$gte": 0}}
    tail = yield from _every(list_(scope, in_thread, order="-position", limit=count + 1))
    end = max(stored := _by_position(tail), default=-1) + 1
    if len(tail) > count and min(stored) >= end - count:  # some share a position, so more may be in range
        in_range = in_thread | {"position": {"$gte": end - count}}
        stored = _by_position((yield from _every(list_(scope, in_range))))
    repeated = overlap(said, stored, end)
    if repeated < count and 2 <= count < end:
        opening = _by_position((yield from _every(list_(scope, in_thread | {"position": {"$lt": count}}))))
        # An opening that has wholly expired would fit every new turn.
        if opening and lie_at(0, said, count, opening):
            return 0, count, opening
    return end - repeated, repeated, stored


def _by_position(memories: Iterable[Memory]) -> Stored:
    stored = defaultdict(list)
    for memory in memories:
        if memory.position is not None:
            stored[memory.position].append(memory)
    return stored


def _by_id(scope: str, ids: list[str]) -> Operation[dict[str, Memory]]:
    memories = []
    for start in range(0, len(ids), IDS_AT_ONCE):
        memories += yield from _every(list_(scope, ids=ids[start : start + IDS_AT_ONCE]))
    return {memory.id: memory for memory in memories}


def _every(listing: Operation[Page[Memory]] | None) -> Operation[list[Memory]]:
    memories = []
    while listing:
        items, listing = yield from listing
        memories += items
    return memories
