"""Rows for texts that users cannot be asked to mend: those of exports and documents."""

import re
from collections.abc import Iterator
from typing import Any

from jobs.ingest.rows import ImportedRow
from schemas.api.content import MAX_MEMORY_TEXT_BYTES

MAX_TITLE_CHARACTERS = 2000
MAX_TEXT_BYTES = MAX_MEMORY_TEXT_BYTES - 2**14  # leaves room for the title, and for NFC to lengthen it
PART = re.compile(rf"(?s).{{1,{MAX_TEXT_BYTES // 4}}}(?:\s|\Z)|.{{{MAX_TEXT_BYTES // 4}}}")
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # what is left where JavaScript has cut an emoji in two


def memories_of(id_: str, text: str, metadata: dict[str, Any], **fields: Any) -> Iterator[ImportedRow]:
    """One, unless the text is too long for a memory. Its further parts then have `:2` and so on after the id."""
    if title := fields.get("title"):
        fields["title"] = title[:MAX_TITLE_CHARACTERS]
    shared = _whole(fields | {"metadata": _whole(metadata) or None})
    text = HALF_A_CHARACTER.sub("\ufffd", text)
    parts = [text] if len(text.encode()) <= MAX_TEXT_BYTES else filter(str.strip, PART.findall(text))
    for number, part in enumerate(parts, 1):
        yield ImportedRow(shared, id=id_ if number == 1 else f"{id_}:{number}", text=part)


def _whole(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: HALF_A_CHARACTER.sub("\ufffd", value) if isinstance(value, str) else value
        for key, value in values.items()
        if value is not None
    }
