"""What the readers of exports share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from jobs.ingest.readers.json_values import Record
from jobs.ingest.readers.reading import Reading
from jobs.ingest.readers.sources import Source
from schemas.errors import invalid, invalid_from

# The names under which skipped messages are counted.
ABANDONED = "messages on abandoned branches"
UNSPOKEN = "system, tool and thinking messages"
EVENTS = "events such as joining a channel"

UNSPOKEN_PARTS = "thinking", "reasoning", "reasoning_text", "tool_use", "tool_result"
"""The types of a message's parts that may have a `text`, although nobody said it."""

Model = TypeVar("Model", bound=BaseModel)
RecordRows = tuple[Record, Iterable[object]]


class Layout(NamedTuple):
    name: str
    """With the key by which it is known."""
    fits: Callable[[object], bool]
    """Whether a file that starts with this record has the layout."""
    rows: Callable[[Iterator[Record], Source, Reading], Iterator[RecordRows]]


def has_keys(value: object, *keys: str) -> bool:
    return isinstance(value, dict) and all(key in value for key in keys)


def parsed(model: type[Model], record: Record) -> Model:
    if not isinstance(record.value, dict):
        raise record.location.refusal(invalid([], "must be a JSON object, like the file's first record"))
    try:
        return model.model_validate(record.value)
    except ValidationError as error:
        raise record.location.refusal(invalid_from(error.errors())) from None


def branch_to(leaf: str | None, parents: Mapping[str, str | None]) -> list[str]:
    """From the root. An edit or a regenerated answer starts another branch, and the user sees only one."""
    branch: dict[str, None] = {}
    while leaf is not None and leaf in parents and leaf not in branch:
        branch[leaf] = None
        leaf = parents[leaf]
    return list(reversed(branch))
