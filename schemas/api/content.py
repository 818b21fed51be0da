"""What an artifact of each family holds."""

import functools
import re
import unicodedata
from itertools import groupby
from typing import Annotated, Any, Final, Literal

from pydantic import AfterValidator, Field, StringConstraints, ValidationInfo, field_validator

from schemas.fields import ALREADY_TRIMMED, FEW_KEYS, NOT_BLANK, Kind, Shape, length

ATOMIC_SCHEMA: Final = "powercontext.atomic-memory.v1"
MAX_ATOMIC_TEXT_BYTES = 8192  # on PowerContext's routes
MAX_MEMORY_TEXT_BYTES = 256 * 2**10
MAX_CHARACTERS_PER_COMPOSED_BYTE = 2
_MAYBE_MANY_MARKS = re.compile(r"[^\w\s\x00-\u02ff]{32,}")


def _with_marks_in_order(run: re.Match[str]) -> str:
    """Normalising would sort them in quadratic time, and hold the interpreter meanwhile."""
    parts = "".join(unicodedata.normalize("NFD", character) for character in run[0])
    groups = groupby(parts, lambda part: unicodedata.combining(part) > 0)
    return "".join(part for _, group in groups for part in sorted(group, key=unicodedata.combining))


def _composed(most_bytes: int, text: str) -> str:
    text = text.strip()
    if not text.isascii() and len(text) <= MAX_CHARACTERS_PER_COMPOSED_BYTE * most_bytes:
        text = unicodedata.normalize("NFC", _MAYBE_MANY_MARKS.sub(_with_marks_in_order, text)).strip()
    if not text:
        raise ValueError("must not be blank")
    if (size := len(text.encode())) > most_bytes:
        raise ValueError(f"takes {size} bytes in UTF-8; the limit is {most_bytes}")
    return text


AtomicText = Annotated[
    str, StringConstraints(min_length=1), AfterValidator(functools.partial(_composed, MAX_ATOMIC_TEXT_BYTES))
]
MemoryText = Annotated[
    str,
    StringConstraints(min_length=1),
    AfterValidator(functools.partial(_composed, MAX_MEMORY_TEXT_BYTES)),
    Field(description="Up to 256 KiB of UTF-8, after NFC and trimming."),
]
Phrase = Annotated[str, length(512), NOT_BLANK]
Prose = Annotated[str, length(8000), NOT_BLANK]


class Content(Shape):
    def stored(self) -> dict[str, Any]:
        """The content as it reads back, with every optional key."""
        return self.model_dump()


class AtomicContent(Content):
    schema_name: Literal["powercontext.atomic-memory.v1"] = Field(ATOMIC_SCHEMA, alias="schema")
    kind: Kind
    text: AtomicText = Field(description="1 to 8192 bytes of UTF-8, after NFC and trimming.")

    def stored(self) -> dict[str, Any]:
        return stored_memory(self.kind, self.text)


class MemoryContent(AtomicContent):
    text: MemoryText


class StoredAtomicContent(MemoryContent):
    creation: None


def stored_memory(kind: str, text: str) -> dict[str, Any]:
    """For a kind and a text that have been checked."""
    return {"schema": ATOMIC_SCHEMA, "kind": kind, "text": text, "creation": None}


class TopicContent(Content):
    title: Phrase
    summary: Prose
    detail: Annotated[str, length(125_000), NOT_BLANK]


class FailureSignature(Shape):
    recall_cue: Phrase
    symptom: Prose | None = None


class FailureVerification(Shape):
    condition: Prose
    check_subject: Phrase


class Failure(Shape):
    signature: FailureSignature
    repair_surface: Literal["experience_content", "working_state", "recall_policy", "acceptance_check"]
    verification: FailureVerification


class ExperienceContent(Content):
    situation: Prose
    action: Prose
    outcome: Prose
    lesson: Prose
    failure: Failure | None = None


def _one_line(text: str) -> str:
    """PowerContext's SDK could not read a library that holds more."""
    if "\n" in text:
        raise ValueError("must be one line")
    return text


def _trimmed_at_its_end(text: str) -> str:
    if text != text.rstrip():
        raise ValueError("must not end with whitespace")
    return text


ONE_LINE = AfterValidator(_one_line)
Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
SkillMetadata = dict[
    Annotated[str, length(128), ALREADY_TRIMMED], Annotated[str, length(2000, shortest=0), ALREADY_TRIMMED]
]


class SkillPackage(Shape):
    tree_digest: Sha256
    archive_digest: Sha256
    file_count: int = Field(ge=1, le=256)
    uncompressed_size: int = Field(ge=1, le=4 * 2**20)
    archive_size: int = Field(ge=1, le=5 * 2**20)


class SkillContent(Content):
    name: Annotated[str, length(64), StringConstraints(pattern="^[a-z0-9]+(-[a-z0-9]+)*$")]
    description: Annotated[str, length(1024), ALREADY_TRIMMED, ONE_LINE]
    package: SkillPackage | None = Field(
        None, description="Kept as given, for skills read from PowerContext."
    )
    instructions: Annotated[str, length(131_072, shortest=0), AfterValidator(_trimmed_at_its_end)]
    validation: list[Annotated[str, length(2000), ALREADY_TRIMMED, ONE_LINE]] = Field(max_length=32)
    license: Annotated[str, length(512), ALREADY_TRIMMED] | None = None
    compatibility: Annotated[str, length(500), ALREADY_TRIMMED] | None = None
    metadata: Annotated[SkillMetadata, Field(max_length=64), FEW_KEYS] | None = None
    allowed_tools: Annotated[str, length(2000), ALREADY_TRIMMED] | None = None

    @field_validator("instructions", "validation")
    @classmethod
    def _empty_only_in_a_package(cls, value: object, info: ValidationInfo) -> object:
        if not value and "package" in info.data and info.data["package"] is None:
            raise ValueError("must not be empty, unless `package` is given")
        return value

    def stored(self) -> dict[str, Any]:
        return {**self.model_dump(), "metadata": self.metadata or {}}


AnyContent = AtomicContent | TopicContent | ExperienceContent | SkillContent
