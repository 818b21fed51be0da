"""What FastAPI cannot read from the routes' signatures: errors, headers, keys, examples, and families' content."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import models_json_schema

from schemas.api.artifacts import BatchItem, FamilyContent
from schemas.api.content import MemoryContent, StoredAtomicContent
from schemas.api.service import ErrorEnvelope
from schemas.errors import STATUS_BY_CODE
from schemas.families import ATOMIC, FAMILIES
from schemas.json import Json
from schemas.storage.query_log import SEARCH_ID_HEADER
from serve_app.http.examples import add_example

Responses = dict[int | str, Json]

SCHEMAS = "#/components/schemas/"
WRITES_WITH_CONTENT = (FamilyContent, BatchItem)
READS_WITH_CONTENT = ("Revision", "SearchResult")


def _header(name: str, description: str, required: bool = True) -> Json:
    return {name: {"description": description, "required": required, "schema": {"type": "string"}}}


ETAG = _header("ETag", "For If-Match and If-None-Match, with its quotes.")
LOCATION = _header("Location", "The path of the new artifact.")
SEARCH_HEADERS = _header(
    "X-Scopefuse-Degraded",
    "What the search went without, separated by commas: "
    "`text-fallback`, `unembedded-records`, `query-script`, `record-script`, `scope-profile`, `damaged-shard`.",
    required=False,
) | _header(SEARCH_ID_HEADER, "For feedback. Only if the query log sampled this search.", required=False)
REQUEST_ID = _header("X-PowerContext-Request-ID", "Names this request in the server's log.")
ERROR_HEADERS = {
    401: _header("WWW-Authenticate", "`Bearer`."),
    **dict.fromkeys((429, 503), _header("Retry-After", "Seconds to wait.")),
}


def sends(headers: Json, status: int = 200) -> Responses:
    """For a route's `responses`: the headers of its success."""
    return {status: {"headers": headers}}


def refuses(*codes: str, status: int | None = None) -> Responses:
    """For a route's `responses`: the errors that `_implied_errors` does not find."""
    by_status = defaultdict(list)
    for code in codes:
        by_status[status or STATUS_BY_CODE[code]].append(f"`{code}`")
    return {status: _error(status, " or ".join(named) + ".") for status, named in by_status.items()}


def _error(status: int, description: str) -> Json:
    return {
        "description": description,
        "headers": ERROR_HEADERS.get(status, {}),
        "content": {"application/json": {"schema": {"$ref": SCHEMAS + ErrorEnvelope.__name__}}},
    }


def complete_document(generated: Json, auth: bool) -> Json:
    document = copy.deepcopy(generated)
    schemas = document["components"]["schemas"]
    for path in document["paths"].values():
        for operation in path.values():
            _complete_operation(operation, schemas, auth)
            add_example(operation)

    for unused in ("HTTPValidationError", "ValidationError", "Content"):
        del schemas[unused]
    _, more = models_json_schema(
        [(shape, "validation") for shape in (ErrorEnvelope, MemoryContent, StoredAtomicContent)],
        ref_template=SCHEMAS + "{model}",
    )
    schemas |= more["$defs"]
    written = {name: family.content for name, family in FAMILIES.items()}
    for shape in WRITES_WITH_CONTENT:
        schemas[shape.__name__] = _per_family(schemas[shape.__name__], shape.content_types())
    for name in READS_WITH_CONTENT:
        schemas[name] = _per_family(schemas[name], written | {ATOMIC.name: StoredAtomicContent})

    if auth:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    return document


def _complete_operation(operation: Json, schemas: Json, auth: bool) -> None:
    responses = operation["responses"]
    responses.pop("422", None)  # FastAPI's own shape, which is never sent
    for status, description in _implied_errors(operation, schemas, auth):
        responses.setdefault(str(status), _error(status, description))
    for response in responses.values():
        response["headers"] = response.get("headers", {}) | REQUEST_ID
    operation["responses"] = dict(sorted(responses.items()))
    for parameter in operation.get("parameters", []):
        if parameter["name"] == "If-Match":
            parameter |= {"required": True, "schema": {"type": "string"}}


def _implied_errors(operation: Json, schemas: Json, auth: bool) -> Iterator[tuple[int, str]]:
    """Those that follow from an operation's permission, parameters and body."""
    permission = operation["x-permission"]
    parameters = {parameter["name"]: parameter["in"] for parameter in operation.get("parameters", [])}
    inputs = set(parameters)
    if body := operation.get("requestBody"):
        name = body["content"]["application/json"]["schema"]["$ref"].removeprefix(SCHEMAS)
        inputs.update(schemas[name]["properties"])
        yield 408, "`request_timeout`: the body stopped arriving."
        yield 413, "`request_too_large`, or for a write `scope_full`."
    if inputs:
        yield 422, "Bad input, mostly `invalid_request`. The message names the cause."
    if "scope_id" in inputs or "path" in parameters.values():
        yield 404, "What the request names does not exist. The code says what."
    if permission != "public":
        yield 429, "`rate_limited`: the scope or the key has too many requests. Try again."
    if "cursor" in inputs:
        yield 400, "`invalid_cursor`."
        yield 410, "`cursor_expired`."
    if "If-Match" in inputs:
        yield 428, "`precondition_required`."
    if not auth:
        yield 403, "`forbidden`: the Host or Origin is not this machine's."
    elif permission != "public":
        yield 401, "`unauthorized`."
        yield 403, "`forbidden`: the key lacks the permission or the scope."
    if permission != "public":
        yield 503, "A model or a replica does not answer, or the store is busy. Try again."
    yield 500, "`internal_error`."


def _per_family(schema: Json, contents: dict[str, type[Any]]) -> Json:
    """One variant of the schema for each family, with that family's content."""
    variants = []
    for family, content in contents.items():
        narrowed = {
            "family": {"type": "string", "const": family},
            "content": {"$ref": SCHEMAS + content.__name__},
        }
        variants.append(schema | {"title": family, "properties": schema["properties"] | narrowed})
    return {"title": schema["title"], "oneOf": variants}
