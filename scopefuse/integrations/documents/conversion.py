"""From a document to a memory and back, without loss."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from scopefuse.client.encoding import as_stored, given
from scopefuse.client.errors import invalid_argument
from scopefuse.client.memories import Memory

RESERVED_KEY = "_scopefuse"
"""In a memory's metadata, for the parts of a document that a memory has no field for."""
DEFAULT_KIND = "note"
BLANK_TEXT = "…"  # a memory needs a text, and this one has no word to be found by
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ].{2,53})?")


class PlainDocument(NamedTuple):
    id: str
    content: str | None
    metadata: dict[str, Any]
    attachments: Mapping[str, Any] = {}
    """What else a framework wants back, as JSON."""


def is_date(value: object) -> bool:
    """Whether it is a text that spells an ISO 8601 date or time, which UTC can hold as well."""
    if not (isinstance(value, str) and ISO_DATE.fullmatch(value)):
        return False
    try:
        moment = datetime.fromisoformat(value)
        return not moment.tzinfo or bool(moment.astimezone(UTC))
    except (ValueError, OverflowError):
        return False


def _is_label(value: object, longest: int = 256) -> bool:
    return isinstance(value, str) and bool(value.strip()) and len(value) <= longest


def _is_tag(value: Any) -> bool:
    return _is_label(value, 64) and value == as_stored(value) and value.isprintable()


def _are_tags(value: object) -> bool:
    if not (isinstance(value, list) and all(map(_is_tag, value))):
        return False
    return len({tag.casefold() for tag in value}) == len(value) <= 32


FIELDS: dict[str, Callable[[Any], bool]] = {
    "kind": lambda value: _is_label(value, 128),
    "tags": _are_tags,
    "thread": _is_label,
    "position": lambda value: type(value) is int and 0 <= value < 2**53,
    "author": _is_label,
    "time": lambda value: isinstance(value, date) or is_date(value),
}
"""The fields of a memory that a document shows in its metadata, each with the test of what it can hold."""


def as_changes(metadata: Mapping[str, Any], place: str) -> dict[str, Any]:
    """The metadata, and the fields that it names. One that cannot hold its value, such as two authors, is cleared."""
    if not isinstance(metadata, Mapping):
        raise invalid_argument(place, "must be a dictionary")
    if RESERVED_KEY in metadata:
        raise invalid_argument(f"{place}.{RESERVED_KEY}", "is a key that scopefuse keeps for itself")
    cleared = {"kind": DEFAULT_KIND, "tags": []}
    fields = {
        name: value if FIELDS[name](value) else cleared.get(name)
        for name, value in metadata.items()
        if name in FIELDS
    }
    return fields | {"metadata": dict(metadata)}


def as_memory(document: PlainDocument, place: str) -> dict[str, Any]:
    fields = as_changes(document.metadata, f"{place}.metadata")
    if reserved := _lost_from(document.content) | given(attachments=document.attachments or None):
        fields["metadata"][RESERVED_KEY] = reserved
    return fields | {"id": document.id, "text": _text_of(document.content)}


def as_document(memory: Memory) -> PlainDocument:
    fields = given(
        kind=None if memory.kind == DEFAULT_KIND else memory.kind,
        tags=memory.tags or None,
        thread=memory.thread,
        position=memory.position,
        author=memory.author,
        time=memory.time and memory.time.isoformat(),
    )
    metadata = memory.metadata | fields | given(**memory.metadata)
    if not isinstance(reserved := metadata.pop(RESERVED_KEY, None), dict):
        reserved = {}
    return PlainDocument(
        memory.id, _restored(memory.text, reserved), metadata, reserved.get("attachments", {})
    )


def _text_of(content: str | None) -> str:
    return as_stored(content or "") or BLANK_TEXT


def _lost_from(content: str | None) -> dict[str, Any]:
    """The server trims a text and composes its characters, but splitters count on every one of them."""
    if content is None or _text_of(content) != (trimmed := content.strip()):
        return {"original": content}
    before, _, after = content.partition(trimmed)
    return {"padding": [before, after]} if before or after else {}


def _restored(text: str, reserved: Mapping[str, Any]) -> str | None:
    match reserved:
        # Unless the text has been edited since.
        case {"original": str() | None as content} if _text_of(content) == text:
            return content
        case {"padding": [str(before), str(after)]}:
            return before + text + after
    return text
