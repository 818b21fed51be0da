"""Messages as OpenAI's API takes them: one list, or a list for each conversation."""

import hashlib
import itertools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import AliasChoices, AliasPath, BaseModel, Field
from pydantic.alias_generators import to_camel

from jobs.ingest.readers.exports.layout import UNSPOKEN, UNSPOKEN_PARTS, Layout, RecordRows, has_keys, parsed
from jobs.ingest.readers.json_values import Record
from jobs.ingest.readers.memories import memories_of
from jobs.ingest.readers.reading import Reading
from jobs.ingest.readers.sources import Source
from jobs.ingest.rows import NO_TEXT, THREAD_ID_KEYS

UNSPOKEN_ROLES = "system", "developer", "tool", "function"
THREAD_KEYS = "thread", *THREAD_ID_KEYS, *map(to_camel, THREAD_ID_KEYS)
TIME_KEYS = "time", "timestamp", "created_at", "createdAt", "create_time", "created"
NOT_KEPT = re.compile("tool|function|reasoning|audio|image")  # how keys start that are no metadata
GREETING_BYTES = 20  # at most


class _Part(BaseModel):
    type: str = "text"
    # The Assistants API wraps it in an object.
    text: str | None = Field(None, validation_alias=AliasChoices(AliasPath("text", "value"), "text"))

    def spoken(self) -> str | None:
        return None if self.type in UNSPOKEN_PARTS else self.text


class _Shared(BaseModel, extra="allow"):
    """What a message says, or its conversation for all its messages."""

    id: str | int | None = None
    thread: str | int | None = Field(None, validation_alias=AliasChoices(*THREAD_KEYS))
    time: Any = Field(None, validation_alias=AliasChoices(*TIME_KEYS))
    scope: Any = None
    tags: Any = None
    metadata: dict[str, Any] | None = None

    def fields(self) -> dict[str, Any]:
        return {
            name: value for name in ("time", "scope", "tags") if (value := getattr(self, name)) is not None
        }

    def marks(self) -> list[Any]:
        """What tells it from another with the same words."""
        return [self.id, self.time, self.scope, *map(self.kept().get, ("user_id", "userId", "user"))]

    def kept(self) -> dict[str, Any]:
        others = {key: value for key, value in (self.model_extra or {}).items() if not NOT_KEPT.match(key)}
        return others | (self.metadata or {})


class _Conversation(_Shared):
    messages: list[Any]


class _Message(_Shared):
    role: str
    name: str | None = Field(None, validation_alias=AliasChoices("name", "author"))
    content: str | _Part | list[str | _Part] | None = None

    def spoken(self) -> str:
        parts = self.content if isinstance(self.content, list) else [self.content or ""]
        texts = (part if isinstance(part, str) else part.spoken() for part in parts)
        return unicodedata.normalize("NFC", "\n".join(filter(None, texts))).strip()


class _Turn(NamedTuple):
    record: Record
    message: _Message
    author: str
    text: str


def _rows(records: Iterator[Record], file: Source, reading: Reading) -> Iterator[RecordRows]:
    positions = Counter[str]()  # by thread, since a log may come back to one
    for (_, are_whole), some in itertools.groupby(records, lambda r: (r.array, _is_conversation(r.value))):
        if not are_whole:
            yield from _conversation_rows(some, _Shared(), positions, reading)
            continue
        for record in some:
            value = {"messages": record.value} if isinstance(record.value, list) else record.value
            whole = parsed(_Conversation, record._replace(value=value))
            characters = record.characters // (len(whole.messages) or 1)
            messages = (record._replace(value=each, characters=characters) for each in whole.messages)
            yield from _conversation_rows(messages, whole, positions, reading)


def _conversation_rows(
    messages: Iterator[Record], whole: _Shared, positions: Counter[str], reading: Reading
) -> Iterator[RecordRows]:
    turns = _turns(messages, reading)
    opening = _opening(turns)
    given_thread = _first_given(whole.thread, whole.id)
    whole_thread = given_thread or _thread_named_by(opening, whole, reading)
    for record, message, author, text in itertools.chain(opening, turns):
        thread = _first_given(message.thread) or whole_thread
        position = positions[thread]
        positions[thread] += 1
        # Conversations that open alike may share a derived thread, and number their messages alike too.
        own_id = _first_given(message.thread, given_thread) and _first_given(message.id)
        id_ = f"{thread}:{own_id}" if own_id else "msg_" + _digest(thread, position, author, text)
        fields = whole.fields() | message.fields()
        fields |= {"thread": thread, "position": position, "author": author}
        yield record, memories_of(id_, text, whole.kept() | message.kept(), **fields)


def _turns(messages: Iterator[Record], reading: Reading) -> Iterator[_Turn]:
    for record in messages:
        if _is_unspoken(record.value):
            reading.skipped[UNSPOKEN] += 1
        elif text := (message := parsed(_Message, record)).spoken():
            yield _Turn(record, message, message.name or message.role.strip(), text)
        else:
            reading.skipped[NO_TEXT] += 1


def _is_unspoken(message: Any) -> bool:
    if has_keys(message, "role"):
        return str(message["role"]).strip().lower() in UNSPOKEN_ROLES
    return has_keys(message, "type")  # as the Responses API lists tool calls and reasoning


def _opening(turns: Iterator[_Turn]) -> list[_Turn]:
    """Two messages. A greeting gets the same answer in many conversations, so what follows that counts too."""
    opening = list(itertools.islice(turns, 2))
    for index, turn in enumerate(opening):
        if turn.message.role == "user" and len(turn.text.encode(errors="replace")) <= GREETING_BYTES:
            return [*opening, *itertools.islice(turns, index + 1)]
    return opening


def _thread_named_by(opening: list[_Turn], whole: _Shared, reading: Reading) -> str:
    """So it keeps its name when it grows, or when its file gets another."""
    digest = _digest(whole.marks(), *((turn.author, turn.text, turn.message.marks()) for turn in opening))
    reading.openings[name := f"chat-{digest[:16]}"] += 1
    return name if reading.openings[name] == 1 else f"{name}-{reading.openings[name]}"


def _first_given(*ids: str | int | None) -> str:
    return next((str(id_) for id_ in ids if id_ not in (None, "")), "")


def _digest(*said: object) -> str:
    return hashlib.sha256(json.dumps(said).encode()).hexdigest()[:32]


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) or (has_keys(value, "messages") and not has_keys(value, "role"))


def _fits(value: Any) -> bool:
    listed = value.get("messages", [value]) if isinstance(value, dict) else value
    return isinstance(listed, list) and any(
        has_keys(message, "role", key) for message in listed for key in ("content", "tool_calls")
    )


LAYOUT = Layout("chat messages ('role' and 'content')", _fits, _rows)
