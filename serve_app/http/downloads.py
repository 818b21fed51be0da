"""Sending large answers, so that neither their size nor a slow reader costs other tenants anything."""

import asyncio
from collections import Counter

from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from schemas.settings.operations import Limits
from serve_app.http.admission import RetrySchedule

PIECE_BYTES = 128 * 2**10
TENANTS_THAT_FIT = 4  # in `limits.request_bytes`


class Downloads:
    """Belongs to one event loop."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.unsent_bytes: Counter[str] = Counter()
        self._retries = RetrySchedule()

    def paced(self, tenant: str, response: Response, may_refuse: bool) -> Response:
        """Returns the response or, for a large one, a copy that is sent in pieces."""
        if len(response.body) <= PIECE_BYTES:
            return response
        if may_refuse and self.unsent_bytes[tenant] > self.limits.request_bytes / TENANTS_THAT_FIT:
            raise self._retries.refusal("rate_limited", "the scope's earlier answers have not been read yet")
        return _Download(self, tenant, response)


class _Download(Response):
    def __init__(self, downloads: Downloads, tenant: str, whole: Response) -> None:
        self.status_code, self.raw_headers, self.body = whole.status_code, whole.raw_headers, whole.body
        self.background = None
        self._downloads, self._tenant = downloads, tenant

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size, status = len(self.body), self.status_code
        self._downloads.unsent_bytes[self._tenant] += size
        try:
            await send({"type": "http.response.start", "status": status, "headers": self.raw_headers})
            for end in range(PIECE_BYTES, size + PIECE_BYTES, PIECE_BYTES):
                piece = self.body[end - PIECE_BYTES : end]
                async with asyncio.timeout(self._downloads.limits.body_timeout):
                    await send({"type": "http.response.body", "body": piece, "more_body": end < size})
                await asyncio.sleep(0)
        except TimeoutError:
            raise ClientDisconnect from None
        finally:
            self._downloads.unsent_bytes -= Counter({self._tenant: size})
