"""Claude's `conversations.json`, in which each conversation lists its messages."""

from collections.abc import Iterator

from pydantic import BaseModel

from jobs.ingest.readers.exports.layout import (
    ABANDONED,
    UNSPOKEN_PARTS,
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

USER = "human"
IN_PLACE_OF_A_TOOL = "```\nThis block is not supported on your current device yet.\n```"


class _Block(BaseModel):
    type: str = "text"
    text: str | None = None


class _Attachment(BaseModel):
    file_name: str | None = None
    extracted_content: str | None = None


class _Message(BaseModel):
    uuid: str
    sender: str
    text: str | None = None
    content: list[_Block] | None = None
    attachments: list[_Attachment] | None = None
    created_at: str | None = None
    parent_message_uuid: str | None = None

    def spoken(self) -> str:
        """Only old exports have no blocks. In the others, `text` also holds the model's thinking."""
        blocks = self.content or [_Block(text=self.text)]
        texts = (block.text or "" for block in blocks if block.type not in UNSPOKEN_PARTS)
        return "\n\n".join(filter(None, (text.replace(IN_PLACE_OF_A_TOOL, "").strip() for text in texts)))


class _Conversation(BaseModel):
    uuid: str
    chat_messages: list[_Message] | None
    name: str | None = None
    created_at: str | None = None
    current_leaf_message_uuid: str | None = None

    def shown_messages(self) -> list[_Message]:
        """All of them, unless their links make a whole tree, as they do in newer exports."""
        messages = {message.uuid: message for message in self.chat_messages or ()}
        parents = {id_: message.parent_message_uuid for id_, message in messages.items()}
        roots = {
            (m.sender, m.parent_message_uuid) for m in messages.values() if parents[m.uuid] not in parents
        }
        if len(roots) != 1 or not any(parent in parents for parent in parents.values()):
            return list(messages.values())
        leaf = self.current_leaf_message_uuid
        return [messages[id_] for id_ in branch_to(leaf if leaf in parents else list(parents)[-1], parents)]


def _memories(conversation: _Conversation, reading: Reading) -> Iterator[ImportedRow]:
    messages, thread, position = conversation.shown_messages(), conversation.uuid, 0
    reading.skipped[ABANDONED] += len(conversation.chat_messages or ()) - len(messages)
    metadata, time = {"source": "claude", "title": conversation.name or None}, conversation.created_at
    for message in messages:
        id_, time = f"{thread}:{message.uuid}", message.created_at or time
        texts: list[tuple[str, str | None, str]] = [(id_, None, message.spoken())]
        texts += (
            (f"{id_}:file-{number}", file.file_name, file.extracted_content or "")
            for number, file in enumerate(message.attachments or (), 1)
        )
        texts = [(id_, title, text) for id_, title, text in texts if text.strip()]
        reading.skipped[NO_TEXT] += not texts
        context = {
            "thread": thread,
            "time": time,
            "author": "user" if message.sender == USER else message.sender,
        }
        for id_, title, text in texts:
            yield from memories_of(id_, text, metadata, title=title, position=position, **context)
            position += 1


def _rows(records: Iterator[Record], file: Source, reading: Reading) -> Iterator[RecordRows]:
    return ((record, _memories(parsed(_Conversation, record), reading)) for record in records)


LAYOUT = Layout("Claude's ('chat_messages')", lambda value: has_keys(value, "chat_messages"), _rows)
