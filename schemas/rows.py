"""A row of a file to ingest, and the batch item that it stands for."""

from typing import Any, NamedTuple

from pydantic import ValidationError

from schemas.artifacts import BatchItem, Context
from schemas.errors import invalid, invalid_from
from schemas.families import ATOMIC, Family
from schemas.fields import ScopeId, Shape

DEFAULT_KIND = "note"
ID_FIELDS = ("id", "_id", "scope", "thread")
CONTEXT_FIELDS = tuple(Context.model_fields)

Fields = dict[str, Any]


class Row(NamedTuple):
    scope_id: str
    item: Fields
    """A valid `BatchItem`, as it would be sent."""
    valid: BatchItem
    other_keys: list[str]
    """The keys that are no field of a row. Their values are kept in the item's metadata."""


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


def parse_row(value: object, family: Family, scope_id: str | None = None) -> Row:
    """`scope_id` replaces the row's own. A refusal names the field as the row spells it."""
    if not isinstance(value, dict):
        raise invalid([], "a row must be a JSON object, one on each line")
    fields = {key: field for key, field in value.items() if field is not None}
    for name in ID_FIELDS:
        if type(fields.get(name)) is int:
            fields[name] = str(fields[name])
    if isinstance(position := fields.get("position"), float) and position.is_integer():
        fields["position"] = int(position)  # as data frames write a column of integers that has gaps
    if scope_id is not None:
        fields["scope"] = scope_id
    id_field = "id" if "id" in fields else "_id"
    if id_field not in fields:
        raise invalid(["id"], "is missing; every row needs `id` or `_id`")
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
    return Row(scope, item, scoped.item, list(fields))


def _path_in_row(path: tuple[str | int, ...], id_field: str) -> list[str | int]:
    match path:
        case ("item", "artifact_id"):
            return [id_field]
        case ("item", "content" | "context", *inner) | ("item", *inner):
            return list(inner)
    return list(path)
