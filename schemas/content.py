"""What an artifact of each family holds."""

import unicodedata
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StringConstraints

from schemas.fields import Kind, Shape

MAX_ATOMIC_TEXT_BYTES = 8192


def _atomic_text(text: str) -> str:
    text = unicodedata.normalize("NFC", text).strip()
    if not text:
        raise ValueError("must not be blank")
    if (size := len(text.encode())) > MAX_ATOMIC_TEXT_BYTES:
        raise ValueError(f"takes {size} bytes in UTF-8; the limit is {MAX_ATOMIC_TEXT_BYTES}")
    return text


AtomicText = Annotated[str, StringConstraints(min_length=1), AfterValidator(_atomic_text)]


class Content(Shape):
    def stored(self) -> dict[str, Any]:
        """The content as it reads back, with every optional key."""
        return self.model_dump()


class AtomicContent(Content):
    schema_name: Literal["powercontext.atomic-memory.v1"] = Field(
        "powercontext.atomic-memory.v1", alias="schema"
    )
    kind: Kind
    text: AtomicText = Field(description="1 to 8192 bytes of UTF-8, after NFC and trimming.")

    def stored(self) -> dict[str, Any]:
        return {**self.model_dump(), "creation": None}
