"""Pages and their cursors. A cursor grants nothing: each request is authorised anew."""

import base64
import hashlib
import time
from collections.abc import Callable, Iterable
from itertools import islice

import orjson
from fastapi import Response

from cluster.concurrency.threads import COMPUTING
from schemas.api.pages import PageRequest
from schemas.errors import ScopefuseError
from schemas.json import Json
from serve_app.http.access import Caller
from serve_app.http.bodies import list_response

CURSOR_SECONDS = 3600
SEAL_BYTES = 12

Entries = Callable[[str], Iterable[tuple[str, Json]]]
"""Given a place, or "" for the start, the items after it, each with its own place. Runs in a thread."""


async def page_response(
    request: PageRequest, caller: Caller, scope_id: str | None, subject: list[str], entries: Entries
) -> Response:
    """`subject` names what is listed, as far as the request's fields do not."""
    asked = request.model_dump(exclude=set(PageRequest.model_fields))
    listing = orjson.dumps([type(request).__name__, caller.key_id, subject, asked])
    after = "" if request.cursor is None else _place_in(request.cursor, listing)

    def answer() -> Response:
        found = list(islice(entries(after), request.limit + 1))
        shown = found[: request.limit]
        cursor = _cursor(shown[-1][0], listing) if len(found) > len(shown) else None
        return list_response("items", (item for _, item in shown), {"next_cursor": cursor})

    return await COMPUTING.run(caller.tenant(scope_id), answer)


def _seal(payload: bytes, listing: bytes) -> bytes:
    return hashlib.sha256(listing + payload).digest()[:SEAL_BYTES]


def _cursor(place: str, listing: bytes) -> str:
    payload = orjson.dumps([int(time.time()), place])
    return base64.urlsafe_b64encode(_seal(payload, listing) + payload).decode().rstrip("=")


def _place_in(cursor: str, listing: bytes) -> str:
    try:
        sealed = base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True)
        payload = sealed[SEAL_BYTES:]
        contents = orjson.loads(payload) if sealed[:SEAL_BYTES] == _seal(payload, listing) else None
    except ValueError:
        contents = None
    match contents:
        case [int(issued_at), str(place)]:
            if time.time() - issued_at > CURSOR_SECONDS:
                raise ScopefuseError(
                    "cursor_expired", "the cursor is over an hour old; start again without it"
                )
            return place
    raise ScopefuseError("invalid_cursor", "the cursor is malformed, or comes from another query or caller")
