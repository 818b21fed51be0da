"""A row of a file to ingest, and the batch item that it stands for."""

import ast
import functools
import hashlib
import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError

from jobs.ingest.times import iso_time
from schemas.api.artifacts import BatchItem, Context
from schemas.api.memories import DEFAULT_KIND
from schemas.errors import invalid
from schemas.families import ATOMIC, FAMILIES, Family
from schemas.fields import ScopeId, Shape, is_artifact_id, refusing_invalid, tag_key

ID_FIELDS = ("id", "_id", "scope", "thread")
CONTEXT_FIELDS = tuple(Context.model_fields)
ITEM_FIELDS = tuple(
    name for name in BatchItem.model_fields if name not in ("family", "artifact_id", "content", "context")
)
"""The fields of a batch item that a row gives under the same name, such as `tags`."""
OPTIONAL_FIELDS = frozenset({*ID_FIELDS, *CONTEXT_FIELDS, *ITEM_FIELDS, "title", "kind"})
# How databases, R and data frames write a gap. Any of them could be an author or an id, but no time or position.
GAPS = frozenset({"null", "\\n", "na", "n/a", "nan", "nat", "none"})
# 1.000 could be a thousand, unless an exponent follows.
WHOLE_NUMBER = re.compile(r"\+?\d{1,18}([.,]0{0,2}|([.,]\d{0,18})?[Ee][+-]?0?\d{1,2})?")
TAG_SEPARATORS = re.compile(r"[,;|，；、\n]")
QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""")
BRACKETED = re.compile(r"[\[{]([^\[\]{}]*)[\]}]")
THREAD_ID_KEYS = "thread_id", "conversation_id", "session_id", "chat_id"
TURN_KEYS = frozenset({"role", "speaker", "sender", "user", "from", *THREAD_ID_KEYS})
NO_TEXT = "rows or messages without text"
"""The name under which they are counted."""

Fields = dict[str, Any]


class ImportedRow(Fields):
    """One that was made from an export or a document. Two files may both hold it."""


def column_name(name: str) -> str:
    """What a table's header is compared by."""
    return "_".join(name.replace("\ufeff", "").casefold().split())


@functools.cache
def _fields_of(family_name: str) -> tuple[str, ...]:
    family = FAMILIES[family_name]
    content = ("text", "title", "kind", "layers") if family is ATOMIC else family.content.model_fields
    common = [name for name in ITEM_FIELDS if name != "layers"]
    return tuple(dict.fromkeys([*content, "id", "_id", "scope", *common, *CONTEXT_FIELDS]))


class RowFormat(NamedTuple):
    """How a load's files are to be read."""

    family: str = ATOMIC.name
    scope_id: str | None = None
    """In place of the rows' own."""
    columns: tuple[tuple[str, str], ...] = ()
    """Fields, each with the column that holds it."""
    date_format: str | None = None
    encoding: str = "utf-8"

    @property
    def fields(self) -> tuple[str, ...]:
        return _fields_of(self.family)

    @property
    def needed_field(self) -> str:
        return self.fields[0]

    @property
    def wants_rows(self) -> bool:
        """Naming a column or a family says that the files hold plain rows, whatever they look like."""
        return bool(self.columns) or self.family != ATOMIC.name

    def has_needed_column(self, row: Fields) -> bool:
        column = dict(self.columns).get(self.needed_field, self.needed_field)
        return column in row or column_name(column) in map(column_name, row)

    def table_columns(self) -> dict[str, str]:
        """By field."""
        mapped = {field: column_name(column) for field, column in self.columns}
        return {field: field for field in self.fields if field not in mapped.values()} | mapped


class Row(NamedTuple):
    scope_id: str
    item: Fields
    """A valid `BatchItem`, as it would be sent."""
    valid: BatchItem
    other_keys: list[str]
    """The keys that are no field of a row. Their values are kept in the item's metadata."""
    has_derived_id: bool

    @property
    def is_unnumbered_turn(self) -> bool:
        """Then a row just like it is another turn, as when someone says "yes" twice."""
        context = self.item.get("context", {})
        keys = map(column_name, self.item.get("metadata", ()))
        is_turn = "thread" in context or "author" in context or not TURN_KEYS.isdisjoint(keys)
        return is_turn and "position" not in context


class _ScopedItem(Shape):
    scope: ScopeId
    item: BatchItem


def _take(fields: Fields, *names: str) -> Fields:
    return {name: fields.pop(name) for name in names if name in fields}


def _take_atomic_content(fields: Fields) -> Fields:
    content = {"kind": DEFAULT_KIND} | _take(fields, "kind", "text")
    title = fields.pop("title", "")
    if not isinstance(title, str):
        raise invalid(["title"], "must be a string")
    if title.strip() and isinstance(content.get("text"), str):
        content["text"] = f"{title}\n{content['text']}"
    return content


def _take_content(family: Family, fields: Fields) -> Fields:
    """A skill's content has a `metadata` of its own, which a row's then is."""
    return _take_atomic_content(fields) if family is ATOMIC else _take(fields, *family.content.model_fields)


def _mapped(fields: Fields, columns: tuple[tuple[str, str], ...]) -> Fields:
    """A column that has the name of a mapped field is kept, as `other_NAME`."""
    keys = {column_name(key): key for key in fields}
    sources = {
        field: column if column in fields else keys.get(column_name(column)) for field, column in columns
    }
    rest = {
        f"other_{key}" if key in sources else key: value
        for key, value in fields.items()
        if key not in sources.values()
    }
    return rest | {field: fields[key] for field, key in sources.items() if key is not None}


@functools.lru_cache(256)
def _respellings(keys: tuple[str, ...], row_format: RowFormat) -> dict[str, str]:
    """Keys such as `Text`, with their fields."""
    absent = set(row_format.fields).difference(keys)
    by_field = {column_name(key): key for key in keys}
    return {key: field for field, key in by_field.items() if field in absent}


def listed_texts(cell: str) -> list[str] | None:
    """A list as JSON, Python or NumPy writes it. The last has no commas, so `literal_eval` would join its texts."""
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(cell, parse_int=str, parse_float=str), list):
            return listed
    with suppress(ValueError, SyntaxError):
        if re.fullmatch(r"[\[{][\s,]*[\]}]", QUOTED.sub("", cell)):
            return [ast.literal_eval(text) for text in QUOTED.findall(cell)]
    return None


def _tags_in(cell: str) -> list[str]:
    if (listed := listed_texts(cell)) is not None:
        return listed
    if bracketed := BRACKETED.fullmatch(cell):  # as PostgreSQL and Spark write a list
        cell = bracketed[1].replace('"', "")
    tags: dict[str, str] = {}
    for tag in filter(None, map(str.strip, TAG_SEPARATORS.split(cell))):
        tags.setdefault(tag_key(tag), tag)
    return list(tags.values())


def _read_cells(fields: Fields, date_format: str | None) -> None:
    """In any format, since JSON and Parquet are often made from a table and keep its texts and gaps."""
    for name, cell in list(fields.items()):
        if name in OPTIONAL_FIELDS and _is_blank(cell):
            del fields[name]
    for name in ("time", "position"):
        if type(cell := fields.get(name)) is str and cell.strip().lower() in GAPS:
            del fields[name]
    if type(time := fields.get("time")) in (str, int, float):
        try:
            fields["time"] = iso_time(str(time), date_format)
        except ValueError as error:
            raise invalid(["time"], str(error)) from None
    if isinstance(tags := fields.get("tags"), str):
        fields["tags"] = _tags_in(tags.strip())
    if isinstance(position := fields.get("position"), str | float):
        if (number := whole_number(str(position))) is None:
            raise invalid(["position"], f"{position!r:.40} is no whole number in plain digits, such as 1200")
        fields["position"] = number


def whole_number(cell: str) -> int | None:
    """Data frames write one with a point if its column has gaps, and spreadsheets may write 1.2E+03."""
    if not WHOLE_NUMBER.fullmatch(cell := cell.strip()):
        return None
    number = Decimal(cell.replace(",", "."))
    return int(number) if number == int(number) else None


def _is_blank(cell: object) -> bool:
    return (not cell or cell.isspace()) if type(cell) is str else cell is None or cell != cell  # NaN


def _derived_id(item: BatchItem) -> str:
    """From all that the row says, so that no two different rows become one."""
    said = {name: value for name, value in item.checked().items() if name != "artifact_id" and value}
    return "row_" + hashlib.sha256(orjson.dumps(said, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def parse_row(value: object, row_format: RowFormat) -> Row | None:
    """None for a memory that says nothing. A refusal names the field as the row spells it."""
    if not isinstance(value, dict):
        raise invalid([], "a row must be a JSON object")
    family, scope_id = FAMILIES[row_format.family], row_format.scope_id
    fields = {key: field for key, field in value.items() if field is not None}
    if respellings := _respellings(tuple(fields), row_format):
        fields = {respellings.get(key, key): field for key, field in fields.items()}
    if row_format.columns and not isinstance(value, ImportedRow):
        fields = _mapped(fields, row_format.columns)
    if family is ATOMIC and _is_blank(fields.get("text")) and row_format.has_needed_column(value):
        if _is_blank(fields.get("title")):
            return None
        fields["text"] = ""
    _read_cells(fields, row_format.date_format)
    if row_format.needed_field not in fields:
        needed = row_format.needed_field
        raise invalid([needed], f"is missing or empty; if it has another name, give --column {needed}=NAME")
    for name in ID_FIELDS:
        if type(fields.get(name)) is int:
            fields[name] = str(fields[name])
    if scope_id is not None:
        fields["scope"] = scope_id
    id_field = "id" if "id" in fields else "_id"
    if has_derived_id := id_field not in fields:
        fields[id_field] = "derived"
    if "scope" not in fields:
        raise invalid(["scope"], "is missing; give it with --scope, or in every row")

    scope = fields.pop("scope")
    id_ = fields.pop(id_field)
    is_free_text = family is ATOMIC and isinstance(id_, str) and not is_artifact_id(id_)
    item = {"family": family.name, "memory_id" if is_free_text else "artifact_id": id_}
    item |= {"content": _take_content(family, fields), **_take(fields, *ITEM_FIELDS)}
    if context := _take(fields, *CONTEXT_FIELDS):
        item["context"] = context
    if fields and isinstance(metadata := item.get("metadata", {}), dict):
        if clashing := sorted(fields.keys() & metadata.keys()):
            raise invalid(
                clashing[:1], "is no field of a row, and cannot join `metadata`, which has that key"
            )
        item["metadata"] = metadata | fields

    try:
        scoped = _ScopedItem.model_validate({"scope": scope, "item": item})
    except ValidationError:
        with refusing_invalid(lambda path: _path_in_row(path, id_field)):  # too slow to enter for each row
            raise
    if has_derived_id:
        item["artifact_id"] = scoped.item.artifact_id = _derived_id(scoped.item)
    return Row(scope, item, scoped.item, list(fields), has_derived_id)


def _path_in_row(path: tuple[str | int, ...], id_field: str) -> list[str | int]:
    match path:
        case ("item", "artifact_id" | "memory_id"):
            return [id_field]
        case ("item", "content" | "context", *inner) | ("item", *inner):
            return list(inner)
    return list(path)
