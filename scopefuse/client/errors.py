"""What the client raises."""

from typing import Any


class Error(Exception):
    """`code` is the server's, and `status` the HTTP status. Both are None if no server answered."""

    stored = 0
    """How many memories the call had stored before the part that failed."""
    is_of_a_repeat = False
    """Whether an earlier attempt of the request may have landed."""

    def __init__(
        self,
        message: str,
        code: str | None = None,
        status: int | None = None,
        details: dict[str, Any] | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.details = details
        self.request_id = request_id

    @property
    def parameter(self) -> str | None:
        """The path of the value at fault in the HTTP request, such as `memories.0.text`."""
        match self.details:
            case {"errors": [{"loc": list(path)}, *_]}:
                return ".".join(map(str, path)) or None
            case {"field": str(field)}:
                return field
        return None


class InvalidRequestError(Error):
    """Sending it again will not help."""


class ConflictError(InvalidRequestError):
    """The memory is not at the revision that `if_revision` names, or `if_exists` refuses a known id."""


class AccessError(Error):
    """The key is missing, or does not allow this."""


class NotFoundError(Error):
    """There is no such scope or memory."""


class UnavailableError(Error):
    """The server could not be reached, or stayed too busy, through every retry. A write may still have landed."""


def error_class(status: int) -> type[Error]:
    if status in (429, 503):
        return UnavailableError
    known = {401: AccessError, 403: AccessError, 404: NotFoundError, 409: ConflictError}
    return known.get(status, InvalidRequestError if status < 500 else Error)


def no_such_memory(id: str) -> NotFoundError:
    """The routes answer with a count or a list, so it is made here, as the server would make it."""
    return NotFoundError(f"the scope has no memory {id!r}", "artifact_not_found", 404)


def invalid_argument(parameter: str, reason: str) -> InvalidRequestError:
    return InvalidRequestError(f"{parameter}: {reason}", "invalid_request", details={"field": parameter})
