"""Failures that a caller is told about: over HTTP as the error envelope, in a terminal as one line."""

from collections.abc import Iterable, Mapping
from typing import Any

STATUS_BY_CODE = {
    "invalid_cursor": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "scope_not_found": 404,
    "artifact_not_found": 404,
    "artifact_family_not_found": 404,
    "key_not_found": 404,
    "search_not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "scope_idempotency_conflict": 409,
    "revision_conflict": 409,
    "memory_exists": 409,
    "atomic_memory_changed": 409,
    "generation_conflict": 409,
    "cursor_expired": 410,
    "tag_precondition_failed": 412,
    "request_too_large": 413,
    "scope_full": 413,
    "invalid_request": 422,
    "artifact_search_not_supported": 422,
    "legacy_memory_operation_unsupported": 422,
    "invalid_lifecycle": 422,
    "precondition_required": 428,
    "rate_limited": 429,
    "internal_error": 500,
    "inference_unavailable": 503,
    "inference_timeout": 503,
    "server_overloaded": 503,
    "store_unavailable": 503,
}
MAX_REPORTED_PROBLEMS = 20
MAX_NAME_CHARACTERS = 256  # so that a key a little over its limit of 128 is named whole
MAX_REASON_CHARACTERS = 1000


class ScopefuseError(Exception):
    def __init__(
        self, code: str, message: str, details: dict[str, Any] | None = None, status: int | None = None
    ) -> None:
        # All four go to the base class so that the error survives pickling between replicas.
        super().__init__(code, message, details, status)
        self.code = code
        self.message = message
        self.details = details
        self.status = status or STATUS_BY_CODE[code]

    def __str__(self) -> str:
        return self.message

    @property
    def parameter(self) -> str | None:
        """The dotted path of the first parameter at fault, in whichever form it is reported."""
        match self.details:
            case {"errors": [{"loc": list(path)}, *_]}:
                return ".".join(map(str, path))
            case {"field": str(field)}:
                return field
        return None

    def envelope(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message, "details": self.details}}


class SetupError(Exception):
    """The surroundings are at fault, not a request: a busy port, a missing model, a foreign folder."""


def scope_not_found(scope_id: str) -> ScopefuseError:
    return ScopefuseError("scope_not_found", f"there is no scope {scope_id!r}")


def artifact_not_found(family: str, artifact_id: str) -> ScopefuseError:
    return ScopefuseError("artifact_not_found", f"the scope has no {family} {artifact_id!r}")


def invalid(path: Iterable[str | int], reason: str) -> ScopefuseError:
    """Refuse the parameter at `path`."""
    return invalid_from([{"type": "value_error", "loc": path, "msg": reason}])


def invalid_from(problems: Iterable[Mapping[str, Any]]) -> ScopefuseError:
    """Refuse a request for pydantic's list of problems, without echoing the input."""
    errors = [
        {
            "type": problem["type"],
            "loc": [
                _cut(key, MAX_NAME_CHARACTERS) if isinstance(key, str) else key for key in problem["loc"]
            ],
            "msg": _cut(problem["msg"].removeprefix("Value error, "), MAX_REASON_CHARACTERS),
        }
        for problem, _ in zip(problems, range(MAX_REPORTED_PROBLEMS), strict=False)
    ]
    first = errors[0]
    path = ".".join(map(str, first["loc"]))
    message = f"{path}: {first['msg']}" if path else first["msg"]
    return ScopefuseError("invalid_request", message, {"errors": errors})


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
