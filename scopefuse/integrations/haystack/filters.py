"""Haystack's filters as the server's `where`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from numbers import Real
from typing import Any, TypeVar

from haystack.errors import FilterError

from scopefuse.client.errors import InvalidRequestError
from scopefuse.client.memories import Where
from scopefuse.integrations.documents.conversion import is_date
from scopefuse.integrations.documents.filters import NOTHING, all_of, any_of, comparison, negated

Filters = dict[str, Any]
Meaning = TypeVar("Meaning")

ORDERINGS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
MEMBERSHIPS = {"in": "$in", "not in": "$nin"}
OPERATORS = {"==": "$eq", "!=": "$ne", **ORDERINGS, **MEMBERSHIPS}
CONNECTIVES: dict[str, Callable[[Iterable[Where]], Where]] = {
    "AND": all_of,
    "OR": any_of,
    "NOT": lambda parts: negated(all_of(parts)),
}
UNTESTABLE_FIELDS = "content", "blob", "score", "embedding", "sparse_embedding", "meta"


def where_of(filters: Filters | None) -> Where:
    return _condition(filters) if filters else {}


@contextmanager
def raising_filter_errors() -> Iterator[None]:
    """For the faults that only the server finds, such as too many tests."""
    try:
        yield
    except InvalidRequestError as error:
        if (error.parameter or "").partition(".")[0] == "where":
            raise FilterError(str(error)) from error
        raise


def _condition(condition: object) -> Where:
    match condition:
        case {"field": str(field), "operator": str(operator), "value": value}:
            return _comparison(field, operator, value)
        case {"operator": str(operator), "conditions": [*parts]}:
            return _known(operator, CONNECTIVES)(map(_condition, parts))
    raise FilterError(
        f"a filter needs field, operator and value, or else operator and conditions: {condition!r:.200}"
    )


def _comparison(field: str, operator: str, value: object) -> Where:
    test = _known(operator, OPERATORS)
    if field.partition(".")[0] in UNTESTABLE_FIELDS and not field.startswith("meta."):
        raise FilterError(f"scopefuse filters by id and meta.KEY, and not by {field}")
    if operator in MEMBERSHIPS and not isinstance(value, list):
        raise FilterError(f"{field} {operator} needs a list, not {value!r:.200}")
    if operator in ORDERINGS and value is None:
        return NOTHING
    if operator in ORDERINGS and not (isinstance(value, Real | date) or is_date(value)):
        raise FilterError(f"{field} {operator} needs a number or an ISO 8601 date, not {value!r:.200}")
    return {"id": {test: value}} if field == "id" else comparison(field.removeprefix("meta."), test, value)


def _known(operator: str, meanings: Mapping[str, Meaning]) -> Meaning:
    if operator not in meanings:
        raise FilterError(f"the operator {operator!r} is not one of {', '.join(meanings)}")
    return meanings[operator]
