"""The options that stand for common tests of `where`."""

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from scopefuse.client.encoding import instant
from scopefuse.client.errors import invalid_argument
from scopefuse.client.memories import Tags, Time, Where


class Filters(TypedDict, total=False):
    kind: str | None
    tags: Tags | None
    thread: str | None
    since: Time | None
    until: Time | None


def combined(where: Where | None, filters: Filters) -> Where | None:
    """The tests go after those of `where`, so that a fault in it keeps its path."""
    for unknown in filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {unknown!r}")
    if not (tests := list(_tests(filters))):
        return where
    if where is None:
        return {"$and": tests}
    if not isinstance(where, Mapping):
        raise invalid_argument("where", "must be a dictionary, such as {'author': 'Ada'}")
    if "$and" in where and not (isinstance(where["$and"], list | tuple) and where["$and"]):
        raise invalid_argument("where.$and", "must be a list of at least one filter")
    return {**where, "$and": [*where.get("$and", ()), *tests]}


def _tests(filters: Filters) -> Iterator[dict[str, Any]]:
    for name in ("kind", "thread"):
        if (label := filters.get(name)) is not None:
            yield {name: checked_label(label, name)}
    tags: object = filters.get("tags") or ()
    if not isinstance(tags, list | tuple | set | frozenset):
        raise invalid_argument("tags", "must be a list, such as ['travel']")
    for number, tag in enumerate(tags):
        yield {"tags": checked_label(tag, f"tags.{number}")}
    bounds = {n: instant(time, n) for n in ("since", "until") if (time := filters.get(n)) is not None}
    if len(bounds) == 2 and bounds["until"] < bounds["since"]:
        raise invalid_argument("until", "must not lie before `since`")
    for name, moment in bounds.items():
        yield {"time": {"$gte" if name == "since" else "$lt": moment}}


def checked_label(label: object, parameter: str) -> str:
    """`where` would take anything else too, and silently match nothing."""
    if not (isinstance(label, str) and label.strip()):
        raise invalid_argument(parameter, "must be text, and not be blank")
    return label
