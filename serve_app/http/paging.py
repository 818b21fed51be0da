"""Pages and their cursors. A cursor grants nothing: each request is authorised anew."""

import base64
import hashlib
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

import orjson
from fastapi import Response

from cluster.concurrency.threads import COMPUTING
from schemas.api.pages import PageRequest
from schemas.errors import ScopefuseError
from schemas.json import Json
from serve_app.http.access import Caller
from serve_app.http.responses import list_response

CURSOR_SECONDS = 3600
CHECKSUM_BYTES = 12

Entries = Callable[[str], Iterable[tuple[str, Json]]]
"""Given a position, or "" for the start, yields the later items with their positions. Runs in a thread."""


async def page_response(
    request: PageRequest, caller: Caller, scope_id: str | None, subject: list[str], entries: Entries
) -> Response:
    """A cursor holds for one caller, one set of filters and one `subject`: the path's part of what is listed."""
    filters = request.model_dump(exclude=set(PageRequest.model_fields))
    listing = orjson.dumps([type(request).__name__, caller.key_id, subject, filters])
    after = "" if request.cursor is None else position_in(request.cursor, listing)

    def answer() -> Response:
        found = list(islice(entries(after), request.limit + 1))
        shown = found[: request.limit]
        cursor = cursor_after(shown[-1][0], listing) if len(found) > len(shown) else None
        return list_response("items", (item for _, item in shown), {"next_cursor": cursor})

    return await COMPUTING.run(caller.tenant(scope_id), answer)


def _checksum(payload: bytes, listing: bytes) -> bytes:
    return hashlib.sha256(listing + payload).digest()[:CHECKSUM_BYTES]


def cursor_after(position: str, listing: bytes) -> str:
    payload = orjson.dumps([int(time.time()), position])
    return base64.urlsafe_b64encode(_checksum(payload, listing) + payload).decode().rstrip("=")


def position_in(cursor: str, listing: bytes) -> str:
    with suppress(ValueError):
        decoded = base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True)
        checksum, payload = decoded[:CHECKSUM_BYTES], decoded[CHECKSUM_BYTES:]
        match checksum == _checksum(payload, listing) and orjson.loads(payload):
            case [int(issued_at), str(position)] if time.time() - issued_at <= CURSOR_SECONDS:
                return position
            case [int(), str()]:
                message = "the cursor is over an hour old; start again without it"
                raise ScopefuseError("cursor_expired", message)
    raise ScopefuseError("invalid_cursor", "the cursor is malformed, or comes from another query or caller")
