"""Tests of a document's metadata as the server's `where`, in which `{}` passes everything."""

from collections.abc import Iterable, Mapping
from datetime import date

from scopefuse.client.errors import invalid_argument
from scopefuse.client.memories import Where
from scopefuse.integrations.documents.conversion import DEFAULT_KIND, FIELDS, is_date

NOTHING: Where = {"id": {"$in": []}}


def all_of(parts: Iterable[Where]) -> Where:
    tests = list(filter(None, parts))
    return {"$and": tests} if len(tests) > 1 else next(iter(tests), {})


def any_of(parts: Iterable[Where]) -> Where:
    if not (tests := list(parts)):
        return NOTHING
    return {"$or": tests} if all(tests) else {}


def negated(where: Where) -> Where:
    return {"$not": where} if where else NOTHING


def comparison(key: str, operator: str, operand: object) -> Where:
    """Tests what the document shows under the key: the memory's metadata, or else its field of that name."""
    test = {
        operator: list(map(_dated, operand)) if isinstance(operand, list | tuple | set) else _dated(operand)
    }
    in_metadata = {f"metadata.{key}": test}
    if key not in FIELDS:
        return in_metadata
    field = (
        "time_text" if key == "time" else key
    )  # `time` falls back on the last change, which no document shows
    is_set = {"$ne": DEFAULT_KIND} if key == "kind" else {"$exists": True}
    shows_field = {f"metadata.{key}": {"$exists": False}, field: is_set}
    return any_of([all_of([shows_field, {field: test}]), all_of([negated(shows_field), in_metadata])])


def _dated(value: object) -> object:
    """Or dates would be ordered by their spelling, whatever their zones."""
    return {"$date": value} if isinstance(value, date) or is_date(value) else value


def where_of(filter: object, place: str = "filter") -> Where:
    """For the grammar of `where` with a document's keys as its fields, as in `{"year": {"$gte": 2026}}`."""
    if not isinstance(filter, Mapping):
        raise invalid_argument(place, "must be a dictionary, such as {'source': 'handbook'}")
    return all_of(_part(str(key), value, f"{place}.{key}") for key, value in filter.items())


def _part(key: str, value: object, place: str) -> Where:
    if key == "$not":
        return negated(where_of(value, place))
    if key in ("$and", "$or"):
        if not isinstance(value, list | tuple):
            raise invalid_argument(place, "must be a list of filters")
        parts = (where_of(part, f"{place}.{number}") for number, part in enumerate(value))
        return all_of(parts) if key == "$and" else any_of(parts)
    if key.startswith("$"):
        raise invalid_argument(place, "is not a key of the metadata, nor one of $and, $or and $not")
    tests = value if isinstance(value, Mapping) and value else {"$eq": value}
    return all_of(comparison(key.removeprefix("metadata."), *test) for test in tests.items())
