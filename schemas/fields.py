"""The value types that requests share, each with its bounds."""

import functools
import hashlib
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import floordiv, sub
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from schemas.errors import invalid_from

MAX_BODY_BYTES = 16 * 2**20
# These two fit the largest valid request of their routes, with every character escaped.
MAX_DOCUMENT_BYTES = 8 * 2**20
MAX_QUERY_BYTES = 2**20
MAX_KEYS = 64
MAX_SCOPE_ID_LENGTH = 256
MAX_METADATA_BYTES = 2**20
MAX_METADATA_VALUES = 2**15  # a memory is decoded in one call, which holds up other tenants meanwhile
MAX_METADATA_DEPTH = 32
MAX_ARTIFACT_ID_LENGTH = 128
MAX_MEMORY_ID_LENGTH = 512
MAX_VECTOR_WIDTH = 8192
MAX_TTL_SECONDS = 100 * 366 * 86_400
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
KEEP_METADATA_ENCODED = "keep metadata encoded"
"""A validation context. As objects, a batch's metadata can take thirty times its bytes."""

T = TypeVar("T")

Omittable = Annotated[T | None, GetPydanticSchema(lambda source, handler: handler(source)["schema"])]
"""May be left out, and is then None; an explicit `null` is refused."""


def _few_keys(value: object) -> object:
    """Checked first, since pydantic would spend seconds on an error for each of a million keys."""
    if isinstance(value, dict) and len(value) > MAX_KEYS:
        raise ValueError(f"must have at most {MAX_KEYS} keys")
    return value


FEW_KEYS = BeforeValidator(_few_keys)


class Shape(BaseModel):
    """A JSON object with no unknown keys and no coercion."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)

    _has_few_keys = model_validator(mode="before")(staticmethod(_few_keys))


def refused_key(key: object, reason: str) -> ValidationError:
    """For the validator of an object to raise, so that the error's path ends in the key."""
    printable = str(key).encode(errors="backslashreplace").decode()
    return ValidationError.from_exception_data(
        "", [{"type": "value_error", "loc": (printable,), "input": None, "ctx": {"error": reason}}]
    )


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _already_trimmed(text: str) -> str:
    if text != text.strip():
        raise ValueError("must not begin or end with whitespace")
    return text


def _trim(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


def _no_controls(text: str) -> str:
    if not text.isprintable() and any(unicodedata.category(c) == "Cc" for c in text):
        raise ValueError("must not hold a control character")
    return text


def _may_be_in_an_id(text: str) -> str:
    if "/" in text:
        raise ValueError("must not hold '/'")
    return _no_controls(text)


def _fits_in_a_url(identifier: str) -> str:
    if identifier in (".", ".."):
        raise ValueError("must not be '.' or '..'")
    return _may_be_in_an_id(identifier)


def _printable_ascii(identifier: str) -> str:
    if not (identifier.isascii() and identifier.isprintable()) or " " in identifier:
        raise ValueError("must be printable ASCII without spaces")
    return identifier


def is_artifact_id(id_: str) -> bool:
    is_plain = id_.isascii() and id_.isprintable() and id_ not in ("", ".", "..")
    return is_plain and len(id_) <= MAX_ARTIFACT_ID_LENGTH and " " not in id_ and "/" not in id_


def artifact_id_of(memory_id: str) -> str:
    """Part of the format: a hash stands for an id that PowerContext's API could not carry."""
    return (
        memory_id
        if is_artifact_id(memory_id)
        else "mem~" + hashlib.sha256(memory_id.encode()).hexdigest()[:40]
    )


def unit_vector(numbers: NDArray[np.float64]) -> bytes:
    """As vectors are stored."""
    scaled = numbers / np.abs(numbers).max()  # or the squares could overflow
    return bytes((scaled / np.linalg.norm(scaled)).astype("<f4").tobytes())


def _has_a_direction(numbers: list[float]) -> list[float]:
    if not any(numbers):
        raise ValueError("must not be all zero")
    return numbers


def tag_key(tag: str) -> str:
    """What tags are compared and ordered by."""
    return unicodedata.normalize("NFC", tag).casefold()


def _valid_tag(tag: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cn") for character in tag):
        raise ValueError("must not hold a control or unassigned character")
    return tag


def _distinct_in_key_order(tags: list[str]) -> list[str]:
    if len(set(map(tag_key, tags))) < len(tags):
        raise ValueError("must be distinct, ignoring case")
    return sorted(tags, key=tag_key)


def encoded_within_limits(metadata: dict[str, Any]) -> bytes:
    """Raises a `ValueError` that says what it must be."""
    try:
        encoded = orjson.dumps(metadata)
    except TypeError as error:
        raise ValueError(f"cannot be stored as it is: {error}") from None
    if len(encoded) > MAX_METADATA_BYTES:
        raise ValueError(f"must take at most {MAX_METADATA_BYTES} bytes as JSON")
    level: list[Any] = [metadata]
    count = 0
    for _ in range(MAX_METADATA_DEPTH):
        if (count := count + sum(map(len, level))) > MAX_METADATA_VALUES:
            raise ValueError(f"must hold at most {MAX_METADATA_VALUES} values")
        values = (value for nest in level for value in (nest.values() if isinstance(nest, dict) else nest))
        level = [value for value in values if isinstance(value, dict | list)]
    if level:
        raise ValueError(f"must be nested at most {MAX_METADATA_DEPTH} deep")
    return encoded


def _storable(metadata: dict[str, Any], info: ValidationInfo) -> dict[str, Any] | orjson.Fragment:
    if orjson.loads(encoded := encoded_within_limits(metadata)) != metadata:
        raise ValueError("must not hold NaN or an infinity")
    return orjson.Fragment(encoded) if info.context == KEEP_METADATA_ENCODED else metadata


@contextmanager
def refusing_invalid(locate: Callable[[Any], Iterable[str | int]] = list) -> Iterator[None]:
    """Turns pydantic's error into ours. `locate` gives the path that the user knows for each of pydantic's."""
    try:
        yield
    except ValidationError as error:
        raise invalid_from({**problem, "loc": locate(problem["loc"])} for problem in error.errors()) from None


def format_time(moment: datetime) -> str:
    text = moment.isoformat()
    return text if moment.utcoffset() else text.removesuffix("+00:00") + "Z"


def current_time() -> str:
    return format_time(datetime.now(UTC))


def microseconds(moment: str) -> int:
    """Since 1970."""
    return (datetime.fromisoformat(moment) - EPOCH) // MICROSECOND


def microseconds_of_each(moments: Iterable[str]) -> Iterator[int]:
    """In half the time that a call for each takes."""
    return map(floordiv, map(sub, map(datetime.fromisoformat, moments), repeat(EPOCH)), repeat(MICROSECOND))


def clock() -> int:
    """The present, in microseconds since 1970."""
    return time.time_ns() // 1000


def seconds_since(moment: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()


@functools.lru_cache(1024)  # the records of one conversation share their time
def with_zone(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        moment.astimezone(UTC)  # overflows at the ends of the calendar
    except (ValueError, OverflowError):
        raise ValueError("must be an ISO 8601 time, such as 2025-03-04T09:30:00+08:00") from None
    return format_time(moment)


def length(longest: int, shortest: int = 1) -> StringConstraints:
    """In code points. Any constraint also makes pydantic refuse lone surrogates."""
    return StringConstraints(min_length=shortest, max_length=longest)


NOT_BLANK = AfterValidator(_not_blank)
TRIMMED = BeforeValidator(_trim)
ALREADY_TRIMMED = AfterValidator(_already_trimmed)
NO_CONTROLS = AfterValidator(_no_controls)

ScopeId = Annotated[str, length(MAX_SCOPE_ID_LENGTH), AfterValidator(_fits_in_a_url)]
ArtifactId = Annotated[
    str, length(MAX_ARTIFACT_ID_LENGTH), AfterValidator(_printable_ascii), AfterValidator(_fits_in_a_url)
]
MemoryId = Annotated[str, length(MAX_MEMORY_ID_LENGTH)]
TimeToLive = Annotated[float, Field(gt=0, le=MAX_TTL_SECONDS)]
Vector = Annotated[
    list[float],
    Field(min_length=1, max_length=MAX_VECTOR_WIDTH, fail_fast=True),
    AfterValidator(_has_a_direction),
]
ScopePrefix = Annotated[str, length(MAX_SCOPE_ID_LENGTH), AfterValidator(_may_be_in_an_id)]
ScopePrefixIfAny = Annotated[str, length(MAX_SCOPE_ID_LENGTH, shortest=0), AfterValidator(_may_be_in_an_id)]
Label = Annotated[str, length(256), NOT_BLANK]
Kind = Annotated[str, length(128), NOT_BLANK]
Tag = Annotated[str, length(64), ALREADY_TRIMMED, AfterValidator(_valid_tag)]
Tags = Annotated[list[Tag], Field(max_length=32), AfterValidator(_distinct_in_key_order)]
WantedTags = Annotated[list[Tag], Field(min_length=1, max_length=16), AfterValidator(_distinct_in_key_order)]
TagsIfAny = Annotated[list[Tag], Field(max_length=16), AfterValidator(_distinct_in_key_order)]
TagMatch = Literal["all", "any"]
Metadata = Annotated[dict[str, Any], AfterValidator(_storable)]
Time = Annotated[str, length(64), AfterValidator(with_zone)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
RevisionNumber = Annotated[int, Field(ge=1, lt=2**53)]


class InScope(Shape):
    """A request that names its scope in the body."""

    scope_id: ScopeId
