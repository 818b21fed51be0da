"""Parsing and validating a body. It imports little, since worker processes run it too."""

import copyreg
import json
from collections import Counter
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel, ValidationError

from schemas.errors import MAX_NAME_CHARACTERS, ScopefuseError, invalid, invalid_from
from schemas.fields import KEEP_METADATA_ENCODED, MAX_METADATA_DEPTH, MAX_SCOPE_ID_LENGTH

copyreg.pickle(orjson.Fragment, lambda fragment: (orjson.Fragment, (orjson.dumps(fragment),)))


class Body(NamedTuple):
    value: Any = None
    """The JSON, or the request that it was validated into."""
    scope_id: str | None = None
    """The scope that the body names, valid or not."""
    error: ScopefuseError | None = None
    """To be raised once the caller is known to be allowed."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(distinct := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise invalid(
            [],
            f"the key {key[:MAX_NAME_CHARACTERS]!r} is repeated in one object; join its tests, or use $and",
        )
    return distinct


def parsed(chunks: list[bytes], model: type[BaseModel]) -> Body:
    # JSON keeps the last of a repeated key, which would silently widen a filter.
    hook = _without_repeats if "where" in model.model_fields else None
    try:
        # Not orjson: this parser lets NaN and lone surrogates through, to be refused by name.
        value = json.loads(b"".join(chunks), object_pairs_hook=hook)
    except ScopefuseError as error:
        return Body(error=error)
    except ValueError as error:
        return Body(error=invalid([], f"the body is not JSON: {error}"))
    except RecursionError:
        reason = f"the body is nested too deeply; metadata may go {MAX_METADATA_DEPTH} deep"
        return Body(error=invalid([], reason))
    scope_id = value.get("scope_id") if isinstance(value, dict) else None
    # Anything else names no scope, and is refused when the request is validated.
    return Body(value, scope_id[: MAX_SCOPE_ID_LENGTH + 1] if isinstance(scope_id, str) else None)


def validated(chunks: list[bytes], model: type[BaseModel], max_deferred_errors: int) -> Body:
    """A body with at most `max_deferred_errors` stays JSON, for the route to report them with the path's."""
    if (body := parsed(chunks, model)).error:
        return body
    try:
        return body._replace(value=model.model_validate(body.value, context=KEEP_METADATA_ENCODED))
    except ValidationError as failure:
        if failure.error_count() <= max_deferred_errors:
            return body
        problems = failure.errors(include_url=False, include_context=False, include_input=False)
        return Body(None, body.scope_id, invalid_from(problems))
    except ScopefuseError as error:
        return Body(None, body.scope_id, error)
