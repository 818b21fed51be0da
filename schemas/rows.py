"""A row of a file to ingest, and the batch item that it stands for."""

import hashlib
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError

from schemas.artifacts import BatchItem, Context
from schemas.errors import invalid, invalid_from
from schemas.families import ATOMIC, FAMILIES, Family
from schemas.fields import ScopeId, Shape
from schemas.times import iso_time

DEFAULT_KIND = "note"
ID_FIELDS = ("id", "_id", "scope", "thread")
CONTEXT_FIELDS = tuple(Context.model_fields)

Fields = dict[str, Any]


def column_name(name: str) -> str:
    """What a table's header is compared by."""
    return "_".join(name.replace("\ufeff", "").casefold().split())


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
    def fields(self) -> list[str]:
        family = FAMILIES[self.family]
        content = ("text", "title", "kind", "layers") if family is ATOMIC else family.content.model_fields
        return list(dict.fromkeys([*content, "id", "_id", "scope", "tags", "metadata", *CONTEXT_FIELDS]))

    @property
    def needed_field(self) -> str:
        return self.fields[0]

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
        f"other_{key}" if key in sources else key: own
        for key, own in fields.items()
        if key not in sources.values()
    }
    return rest | {field: fields[key] for field, key in sources.items() if key is not None}


def _derived_id(item: BatchItem) -> str:
    """From all that the row says, so that no two different rows become one."""
    said = {name: value for name, value in item.checked().items() if name != "artifact_id" and value}
    return "row_" + hashlib.sha256(orjson.dumps(said, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def parse_row(value: object, row_format: RowFormat) -> Row:
    """A refusal names the field as the row spells it."""
    if not isinstance(value, dict):
        raise invalid([], "a row must be a JSON object")
    family, scope_id = FAMILIES[row_format.family], row_format.scope_id
    fields = {key: field for key, field in value.items() if field is not None}
    if row_format.columns:
        fields = _mapped(fields, row_format.columns)
    if type(time := fields.get("time")) in (str, int, float):
        try:
            fields["time"] = iso_time(str(time), row_format.date_format)
        except ValueError as error:
            raise invalid(["time"], str(error)) from None
    if row_format.needed_field not in fields:
        needed = row_format.needed_field
        raise invalid([needed], f"is missing or empty; if it has another name, give --column {needed}=NAME")
    for name in ID_FIELDS:
        if type(fields.get(name)) is int:
            fields[name] = str(fields[name])
    if isinstance(position := fields.get("position"), float) and position.is_integer():
        fields["position"] = int(position)  # as data frames write a column of integers that has gaps
    if scope_id is not None:
        fields["scope"] = scope_id
    id_field = "id" if "id" in fields else "_id"
    if has_derived_id := id_field not in fields:
        fields[id_field] = "derived"
    if "scope" not in fields:
        raise invalid(["scope"], "is missing; give it in every row, or with --scope")

    scope = fields.pop("scope")
    item = {"family": family.name, "artifact_id": fields.pop(id_field)}
    item |= {"content": _take_content(family, fields), **_take(fields, "tags", "layers", "metadata")}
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
    except ValidationError as error:
        problems = ({**problem, "loc": _path_in_row(problem["loc"], id_field)} for problem in error.errors())
        raise invalid_from(problems) from None
    if has_derived_id:
        item["artifact_id"] = scoped.item.artifact_id = _derived_id(scoped.item)
    return Row(scope, item, scoped.item, list(fields), has_derived_id)


def _path_in_row(path: tuple[str | int, ...], id_field: str) -> list[str | int]:
    match path:
        case ("item", "artifact_id"):
            return [id_field]
        case ("item", "content" | "context", *inner) | ("item", *inner):
            return list(inner)
    return list(path)
