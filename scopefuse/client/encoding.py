"""Python's values as the server takes them."""

import json
import unicodedata
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from scopefuse.client.errors import invalid_argument

NOT_JSON = TypeError, ValueError, RecursionError


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def encoded(fields: object, place: str = "") -> bytes:
    """An error names the field at fault, after `place`."""
    try:
        return _json(fields)
    except NOT_JSON as error:
        for name, value in fields.items() if isinstance(fields, Mapping) else ():
            try:
                _json(value)
            except NOT_JSON:
                place = f"{place}.{name}".removeprefix(".")
                break
        raise invalid_argument(place or "body", str(error)) from None


def _json(value: object) -> bytes:
    return json.dumps(value, default=_plain, allow_nan=False, separators=(",", ":")).encode()


def _plain(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # the arrays and numbers of NumPy and its like
        return value.tolist()
    if isinstance(value, Collection) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def with_ttl_in_seconds(fields: Mapping[str, Any]) -> dict[str, Any]:
    ttl = fields.get("ttl")
    return {**fields, "ttl": ttl.total_seconds()} if isinstance(ttl, timedelta) else dict(fields)


def refuse_unknown(fields: Mapping[str, Any], known: type, prefix: str = "") -> None:
    """`known` is a TypedDict."""
    for name in fields:
        if name not in known.__annotations__:
            raise invalid_argument(f"{prefix}{name}", f"is not one of {', '.join(known.__annotations__)}")


def as_stored(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip()).strip()


def instant(time: object, parameter: str) -> datetime:
    try:
        moment = datetime.fromisoformat(time.isoformat() if isinstance(time, date) else time)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        reason = "must be a datetime or an ISO 8601 time, such as 2025-03-04T09:30:00+08:00"
        raise invalid_argument(parameter, reason) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
