"""LangGraph's filters, with the meaning that they have in `InMemoryStore`.

`where` means something else for lists, and converts no types. So it narrows the items down to few more than pass,
and the filter itself is applied to those.
"""

import json
import operator
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from scopefuse.client.encoding import encoded
from scopefuse.client.errors import invalid_argument
from scopefuse.client.memories import Memory, Where
from scopefuse.integrations.langgraph.items import IS_AN_ITEM, LISTS, VALUE, value_in

ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
OPERATORS = "$eq", "$ne", *ORDERINGS
MOST_NARROWINGS = 64  # each is up to three tests, of the 256 that a `where` may have
NAMEABLE_KEY = re.compile(r"[^\\]+")

Path = tuple[str, ...]


class Filter:
    def __init__(self, written: Mapping[str, Any] | None) -> None:
        if not isinstance(written, Mapping | None):
            raise invalid_argument("filter", "must be a dictionary, such as {'topic': 'food'}")
        # As JSON, like the values, so that a tuple or a date equals what was stored for it.
        self._fields: dict[str, Any] = json.loads(encoded(written or {}, "filter"))
        for name, wanted in self._fields.items():
            _check(wanted, f"filter.{name}")
        tests = (test for name, wanted in self._fields.items() for test in _narrowings((name,), wanted))
        self.where: Where = {"$and": [IS_AN_ITEM, *islice(tests, MOST_NARROWINGS)]}
        """It lets through every item that passes."""

    @property
    def is_empty(self) -> bool:
        return not self._fields

    def passes(self, memory: Memory) -> bool:
        return _has_fields(value_in(memory), self._fields)


def _has_operators(wanted: object) -> bool:
    return isinstance(wanted, dict) and any(key.startswith("$") for key in wanted)


def _check(wanted: Any, place: str) -> None:
    if _has_operators(wanted):
        for unknown in wanted.keys() - OPERATORS:
            raise invalid_argument(f"{place}.{unknown}", f"is not one of {' '.join(OPERATORS)}")
    elif isinstance(wanted, dict | list):
        for key, inner in wanted.items() if isinstance(wanted, dict) else enumerate(wanted):
            _check(inner, f"{place}.{key}")


def _has_fields(value: Any, fields: dict[str, Any]) -> bool:
    return isinstance(value, dict) and all(_fits(value.get(name), wanted) for name, wanted in fields.items())


def _fits(value: Any, wanted: Any) -> bool:
    if _has_operators(wanted):
        return all(_holds(value, *test) for test in wanted.items())
    if isinstance(wanted, dict):
        return _has_fields(value, wanted)
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_fits, value, wanted))
    return bool(value == wanted)


def _holds(value: Any, test: str, operand: Any) -> bool:
    """`InMemoryStore` raises an error for what is no number. Here texts have an order, and the rest fails."""
    if test not in ORDERINGS:
        return bool(value == operand) == (test == "$eq")
    numbers = _as_number(value), _as_number(operand)
    if None not in numbers:
        return bool(ORDERINGS[test](*numbers))  # type: ignore[arg-type]
    return isinstance(value, str) and isinstance(operand, str) and bool(ORDERINGS[test](value, operand))


def _as_number(value: Any) -> float | None:
    try:
        return value if isinstance(value, int) else float(value)
    except (TypeError, ValueError):
        return None


def _narrowings(path: Path, wanted: Any) -> Iterator[Where]:
    """Tests that hold for every value that fits. What `where` cannot express gives none."""
    if not NAMEABLE_KEY.fullmatch(path[-1]):
        return
    field = ".".join([VALUE, *(key.replace(".", "\\.") for key in path)])
    if _has_operators(wanted):
        for test, operand in wanted.items():
            if _is_comparable(operand):
                yield from _narrowings_by(test, operand, field, path)
    elif isinstance(wanted, dict):
        for key, inner in wanted.items():
            yield from _narrowings((*path, key), inner)
    elif isinstance(wanted, list):
        yield from ({field: {"$in": _equals_of(element)}} for element in wanted if _is_comparable(element))
    elif _is_comparable(wanted):
        yield {field: {"$in": _equals_of(wanted)}}


def _narrowings_by(test: str, operand: Any, field: str, path: Path) -> Iterator[Where]:
    if test == "$eq":
        yield {field: {"$in": _equals_of(operand)}}
    elif test == "$ne":
        if len(path) == 1:  # `where` would leave out a list that holds the operand
            yield {"$or": [{field: {"$ne": operand}}, {LISTS: path[0]}]}
    elif _as_number(operand) is None:
        yield {field: {test: operand}}
    elif not isinstance(operand, str | bool):
        any_text, any_boolean = {"$gte": ""}, {"$in": [True, False]}
        yield {"$or": [{field: passing} for passing in ({test: operand}, any_text, any_boolean)]}


def _is_comparable(operand: object) -> bool:
    return isinstance(operand, str | float) or (isinstance(operand, int) and abs(operand) < 2**63)


def _equals_of(operand: Any) -> list[Any]:
    """To Python, True is 1."""
    return [bool(operand), int(operand)] if operand in (0, 1) else [operand]
