"""Chat messages, and where they lie in a stored thread."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from scopefuse.client.encoding import as_stored
from scopefuse.client.errors import invalid_argument
from scopefuse.client.filters import checked_label
from scopefuse.client.memories import Memory, checked_id

TEXT_PARTS = ("text", "input_text", "output_text")

Stored = Mapping[int, Sequence[Memory]]
"""Part of a thread, by position. Two writers at once can have used the same one."""


class Message(NamedTuple):
    number: int
    """Its index in the caller's list."""
    thread: str
    author: str
    text: str
    own_id: str | None

    def id_at(self, position: int) -> str:
        return self.own_id or self._derived_id(position)

    def stored_as(self, position: int, stored: Stored) -> Memory | None:
        return next((memory for memory in stored.get(position, ()) if self._is(memory, position)), None)

    def _is(self, memory: Memory, position: int) -> bool:
        if self.own_id is None and (memory.author, memory.text) == (self.author, self.text):
            return True
        # By its id, a message is also known after its memory has been edited.
        return memory.id in (self.own_id, self._derived_id(position))

    def _derived_id(self, position: int) -> str:
        said = json.dumps([self.thread, position, self.author, self.text])
        return f"msg_{hashlib.sha256(said.encode()).hexdigest()[:32]}"


def messages_with_text(messages: Iterable[object], thread: str) -> Iterator[Message]:
    if isinstance(messages, Mapping | str) or not isinstance(messages, Iterable):
        raise invalid_argument("messages", "must be a list, such as [{'role': 'user', 'content': 'Hello.'}]")
    for number, message in enumerate(messages):
        place = f"messages.{number}"
        role, content, id_ = (_field(message, name) for name in ("role", "content", "id"))
        if role is content is _field(message, "type") is None:  # a tool call may have only a type
            raise invalid_argument(place, "must be a message, such as {'role': 'user', 'content': 'Hello.'}")
        if text := as_stored("\n".join(_texts(content, f"{place}.content"))):
            name = _field(message, "name")
            author = checked_label(name or role, f"{place}.{'name' if name else 'role'}")
            yield Message(
                number, thread, author, text, None if id_ is None else checked_id(id_, f"{place}.id")
            )


def _field(message: object, name: str) -> Any:
    return message.get(name) if isinstance(message, Mapping) else getattr(message, name, None)


def _texts(content: object, place: str) -> Iterator[str]:
    if not isinstance(content, str | list | tuple | None):
        raise invalid_argument(place, "must be text, a list of parts, or None")
    for number, part in enumerate([content] if isinstance(content, str) else content or ()):
        if isinstance(part, str):
            yield part
        elif (type_ := _field(part, "type")) is None or type_ in TEXT_PARTS:
            if not isinstance(text := _field(part, "text"), str):
                raise invalid_argument(
                    f"{place}.{number}", "must look like {'type': 'text', 'text': 'Hello.'}"
                )
            yield text


def overlap(messages: Sequence[Message], tail: Stored, end: int) -> int:
    """The most leading messages that can lie at the thread's end. `end` follows its last position."""
    counts = range(min(len(messages), end), 0, -1)
    fitting = (count for count in counts if lie_at(end - count, messages, count, tail))
    return next((count for count in fitting if _is_convincing(range(end - count, end), tail)), 0)


def _is_convincing(positions: range, stored: Stored) -> bool:
    """A gap and then one stock reply may as well be a new message and that reply again."""
    return (
        positions[0] == 0 or positions[0] in stored or sum(position in stored for position in positions) > 1
    )


def lie_at(start: int, messages: Sequence[Message], count: int, stored: Stored) -> bool:
    """Whether the first `count` fit from that position on. One whose memory is gone takes any message."""
    return all(
        start + n not in stored or messages[n].stored_as(start + n, stored) for n in reversed(range(count))
    )
