"""The `where` filter: checking its JSON, and the condition that it stands for."""

import difflib
import math
import re
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from pydantic import AfterValidator, Field, ValidationError

from schemas.fields import MAX_METADATA_DEPTH, microseconds, tag_key, with_zone

MAX_DEPTH, MAX_TESTS, MAX_VALUES = 16, 256, 10_000
LONGEST_TAG_SPELLING = 192  # characters, if each of a tag's 64 is decomposed
TIME_FIELDS = "time", "created", "updated", "expires"
FIELDS = "id", "kind", "tags", "thread", "position", "author", *TIME_FIELDS, "time_text"
ORDERINGS = "$gt", "$gte", "$lt", "$lte"
OPERATORS = "$eq", "$ne", *ORDERINGS, "$in", "$nin", "$exists"
CONNECTIVES = "$and", "$or", "$not"
KEY_SEPARATOR = re.compile(r"(?<!\\)\.")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ].{2,53})?")

FieldPath = tuple[str, ...]
"""One of `FIELDS`, or `metadata` and the keys below it."""
Place = tuple[str | int, ...]


class Comparison(NamedTuple):
    """Holds if any of the field's values passes. The types stand apart, since Python takes `True` for 1."""

    field: FieldPath
    operator: str  # `$in`, `$exists`, or one of ORDERINGS
    texts: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()  # times too, in microseconds since 1970
    constants: tuple[bool | None, ...] = ()
    dates: tuple[int, ...] = ()  # microseconds since 1970, for texts that spell a time


class Combination(NamedTuple):
    holding: Literal["all", "any", "none"]
    parts: tuple["Condition", ...]


Condition: TypeAlias = Comparison | Combination


def comparisons_in(condition: Condition | None) -> list[Comparison]:
    if isinstance(condition, Combination):
        return [comparison for part in condition.parts for comparison in comparisons_in(part)]
    return [] if condition is None else [condition]


def fields_in(condition: Condition | None) -> frozenset[FieldPath]:
    return frozenset(comparison.field for comparison in comparisons_in(condition))


def all_of(parts: list[Condition]) -> Condition | None:
    return Combination("all", tuple(parts)) if len(parts) > 1 else next(iter(parts), None)


def date_in(text: str) -> int | None:
    """In microseconds since 1970, if the text is an ISO 8601 date or time."""
    try:
        return microseconds(with_zone(text)) if ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None


class _Date(int):
    """The operand `{"$date": …}`."""


class CheckedWhere(dict[str, Any]):
    """The filter as it was written."""

    condition: Condition | None = None


def _checked(written: dict[str, Any]) -> CheckedWhere:
    where = CheckedWhere(written)
    where.condition = _Parser().filter(written, (), 0) if written else None
    return where


Where = Annotated[
    dict[str, Any],
    AfterValidator(_checked),
    Field(
        description=f"Tests of {', '.join(FIELDS)} and `metadata.KEY`, with {' '.join(OPERATORS + CONNECTIVES)}.",
        examples=[{"author": "Ada", "metadata.priority": {"$gte": 2}}],
    ),
]


def condition_of(where: dict[str, Any] | None) -> Condition | None:
    """For the value of a `Where` field."""
    return (
        None if where is None else (where if isinstance(where, CheckedWhere) else _checked(where)).condition
    )


class _Parser:
    def __init__(self) -> None:
        self._tests = self._values = 0

    def filter(self, written: object, place: Place, depth: int) -> Condition:
        # An empty one would pass everything, and so could delete everything.
        if not isinstance(written, dict) or not written:
            raise _fault(place, "must be a filter: an object with at least one field")
        if depth > MAX_DEPTH:
            raise _fault(place, f"is nested too deeply; $and, $or and $not may go {MAX_DEPTH} deep")
        parts: list[Condition] = []
        for key, value in written.items():
            here = (*place, key)
            if key == "$not":
                parts.append(Combination("none", (self.filter(value, here, depth + 1),)))
            elif key in CONNECTIVES:
                if not isinstance(value, list) or not value:
                    raise _fault(here, "must be a list of at least one filter")
                each = tuple(self.filter(part, (*here, n), depth + 1) for n, part in enumerate(value))
                parts.append(Combination("all" if key == "$and" else "any", each))
            else:
                parts += self._tests_of(_field(key, here), value, here)
        return parts[0] if len(parts) == 1 else Combination("all", tuple(parts))

    def _tests_of(self, field: FieldPath, tests: object, place: Place) -> list[Condition]:
        if not isinstance(tests, dict) or tests.keys() == {"$date"}:
            return [self._test(field, "$eq", tests, place)]
        if not tests:
            raise _fault(place, f"must hold one of {' '.join(OPERATORS)}")
        return [self._test(field, operator, value, (*place, operator)) for operator, value in tests.items()]

    def _test(self, field: FieldPath, operator: str, operand: object, place: Place) -> Condition:
        if operator not in OPERATORS:
            advice = (
                "it goes around a filter" if operator in CONNECTIVES else "a key below another follows a dot"
            )
            hint = _nearest(operator, OPERATORS) or f"; {advice}"
            raise _fault(place, f"is not one of {' '.join(OPERATORS)}{hint}")
        self._tests += 1
        if self._tests > MAX_TESTS:
            raise _fault(place, f"is one test too many; a filter may have {MAX_TESTS}")
        if operator == "$exists":
            if not isinstance(operand, bool):
                raise _fault(place, "must be true or false")
            test, is_negated = Comparison(field, operator), not operand
        else:
            values = self._operands(field, operator, operand, place)
            test = Comparison(
                field,
                operator if operator in ORDERINGS else "$in",
                tuple(value for value in values if type(value) is str),
                tuple(value for value in values if type(value) in (int, float)),
                tuple(value for value in values if value is None or type(value) is bool),
                tuple(int(value) for value in values if type(value) is _Date),
            )
            is_negated = operator in ("$ne", "$nin")
        return Combination("none", (test,)) if is_negated else test

    def _operands(self, field: FieldPath, operator: str, operand: object, place: Place) -> list[Any]:
        takes_list = operator in ("$in", "$nin")
        if takes_list and not isinstance(operand, list):
            raise _fault(place, "must be a list")
        if operator in ORDERINGS and (operand is None or isinstance(operand, bool)):
            raise _fault(place, "must be a number, a text or a time, since nothing else has an order")
        values = operand if takes_list and isinstance(operand, list) else [operand]
        self._values += len(values)
        if self._values > MAX_VALUES:
            raise _fault(place, f"has too many values; a filter may have {MAX_VALUES:,} in all")
        operands = []
        for number, value in enumerate(values):
            try:
                operands.append(_as_compared(field, value))
            except ValueError as error:
                raise _fault((*place, number) if takes_list else place, str(error)) from None
        return operands


def _field(name: str, place: Place) -> FieldPath:
    if name in FIELDS:
        return (name,)
    if name != "metadata" and not name.startswith("metadata."):
        as_metadata = "" if name.startswith("$") else f", such as 'metadata.{name[:64]}'"
        head, dot, rest = name.partition(".")
        hint = _nearest(head, (*FIELDS, *CONNECTIVES, "metadata"), dot + rest[:64])
        raise _fault(place, f"is not one of {', '.join(FIELDS)} or metadata.KEY{as_metadata}{hint}")
    keys = [key.replace("\\.", ".") for key in KEY_SEPARATOR.split(name, MAX_METADATA_DEPTH + 1)]
    if len(keys) < 2 or not all(keys):
        raise _fault(place, "must name a key, as in 'metadata.project'")
    if len(keys) > MAX_METADATA_DEPTH + 1:
        raise _fault(place, f"goes deeper than metadata can, which is {MAX_METADATA_DEPTH} keys")
    if _printable(name) != name:
        raise _fault(place, "must be valid Unicode")
    return tuple(keys)


def _as_compared(field: FieldPath, value: object) -> object:
    if isinstance(value, dict) and value.keys() == {"$date"}:
        if not isinstance(text := value["$date"], str) or (date := date_in(text)) is None:
            raise ValueError("$date must be an ISO 8601 time, such as 2025-03-04T09:30:00+08:00")
        return date if field[0] in TIME_FIELDS else _Date(date)
    if isinstance(value, list | dict):
        raise ValueError("must be a text, a number, true, false or null; for one of several, use $in")
    if field[0] in TIME_FIELDS and value is not None:
        return microseconds(with_zone(value if isinstance(value, str) and len(value) <= 64 else ""))
    if isinstance(value, str):
        if _printable(value) != value:
            raise ValueError("must be valid Unicode")
        # A longer one equals no tag, and normalising it could take quadratic time.
        return tag_key(value) if field == ("tags",) and len(value) <= LONGEST_TAG_SPELLING else value
    is_too_large = isinstance(value, int) and not -(2**63) <= value < 2**64
    if is_too_large or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("must be a finite number, and fit 64 bits if it is whole")
    return value


def _nearest(name: str, names: tuple[str, ...], suffix: str = "") -> str:
    close = difflib.get_close_matches(name[:64].lower(), names, 1)
    return f"; did you mean '{close[0]}{suffix}'?" if close else ""


def _printable(text: str) -> str:
    """JSON can bring in a lone surrogate."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _fault(place: Place, reason: str) -> ValidationError:
    path = tuple(_printable(key) if isinstance(key, str) else key for key in place)
    return ValidationError.from_exception_data(
        "", [{"type": "value_error", "loc": path, "input": None, "ctx": {"error": _printable(reason)}}]
    )
