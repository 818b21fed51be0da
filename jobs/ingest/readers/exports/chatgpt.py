"""ChatGPT's `conversations.json`, in which each conversation is a tree of messages."""

import hashlib
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from jobs.ingest.readers.exports.layout import (
    ABANDONED,
    UNSPOKEN,
    Layout,
    RecordRows,
    branch_to,
    has_keys,
    parsed,
)
from jobs.ingest.readers.json_values import Record
from jobs.ingest.readers.memories import memories_of
from jobs.ingest.readers.reading import Reading
from jobs.ingest.readers.sources import Source
from jobs.ingest.rows import NO_TEXT, ImportedRow

UNSPOKEN_CONTENT = "thoughts", "reasoning_recap", "user_editable_context", "model_editable_context"
# Private characters enclose what the app draws in a text's place: a name as an entity, or a citation.
ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
MARKUP = re.compile(" ?\ue200[^\ue200\ue201]*\ue201|[\ue203-\ue206]|【\\d+(?::\\d+)?†[^【】]*】")


class _Author(BaseModel):
    role: str


class _Content(BaseModel):
    content_type: str = "text"
    parts: list[Any] | None = None
    text: Any = None

    def spoken(self) -> str:
        """A part that is an object is a picture or a recording, or the transcript of one."""
        parts = (part.get("text") if isinstance(part, dict) else part for part in self.parts or [self.text])
        text = "\n".join(part for part in parts if isinstance(part, str))
        return MARKUP.sub("", ENTITY.sub(r"\1", text)).strip()


class _Message(BaseModel):
    author: _Author
    content: _Content | None = None
    create_time: float | str | None = None
    recipient: str | None = None
    channel: str | None = None
    metadata: dict[str, Any] | None = None

    @property
    def is_shown(self) -> bool:
        return (
            self.author.role in ("user", "assistant")
            and self.recipient in (None, "all")  # else it calls a tool
            and self.channel != "analysis"
            and not (self.content and self.content.content_type in UNSPOKEN_CONTENT)
            and not (self.metadata or {}).get("is_visually_hidden_from_conversation")
        )


class _Node(BaseModel):
    message: _Message | None = None
    parent: str | None = None


class _Conversation(BaseModel):
    mapping: Annotated[dict[str, _Node], BeforeValidator(lambda nodes: nodes or {})]
    current_node: str | None = None
    conversation_id: str | None = None
    id: str | None = None
    title: str | None = None
    create_time: float | str | None = None

    def shown_branch(self) -> list[str]:
        """Without a `current_node`, the one that was written last."""
        parents = {id_: node.parent for id_, node in self.mapping.items()}
        if self.current_node in parents:
            return branch_to(self.current_node, parents)
        inner = set(parents.values())
        leaves = [id_ for id_ in reversed(parents) if id_ not in inner]
        return branch_to(max(leaves, key=self._written_at, default=None), parents)

    def derived_id(self, branch: list[str]) -> str:
        """From how it opens, since its root may have the same name in every conversation."""
        messages = ((id_, self.mapping[id_].message) for id_ in branch)
        said = ((id_, m.content.spoken()) for id_, m in messages if m and m.is_shown and m.content)
        opening = ascii([self.create_time, next(said, None)])
        return f"chat-{hashlib.sha256(opening.encode()).hexdigest()[:16]}"

    def _written_at(self, id_: str) -> float:
        message = self.mapping[id_].message
        return message.create_time if message and isinstance(message.create_time, float) else 0


def _memories(conversation: _Conversation, reading: Reading) -> Iterator[ImportedRow]:
    branch = conversation.shown_branch()
    messages = {id_: node.message for id_, node in conversation.mapping.items() if node.message}
    reading.skipped[ABANDONED] += len(messages.keys() - branch)
    thread = conversation.conversation_id or conversation.id or conversation.derived_id(branch)
    metadata = {"source": "chatgpt", "title": conversation.title}
    time, position = conversation.create_time, 0
    for id_ in filter(messages.__contains__, branch):
        if not (message := messages[id_]).is_shown:
            reading.skipped[UNSPOKEN] += 1
        elif not (text := message.content and message.content.spoken()):
            reading.skipped[NO_TEXT] += 1
        else:
            time = message.create_time or time
            context = {"thread": thread, "position": position, "time": time, "author": message.author.role}
            # A conversation that branches off from another repeats the ids of its messages.
            yield from memories_of(f"{thread}:{id_}", text, metadata, **context)
            position += 1


def _rows(records: Iterator[Record], file: Source, reading: Reading) -> Iterator[RecordRows]:
    return ((record, _memories(parsed(_Conversation, record), reading)) for record in records)


LAYOUT = Layout("ChatGPT's conversations ('mapping')", lambda value: has_keys(value, "mapping"), _rows)
