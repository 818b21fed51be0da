"""Receiving bodies, so that a slow, stalled or large one costs other tenants nothing."""

import asyncio
import math
import time
from collections import Counter
from itertools import chain
from typing import Any, Literal, Self

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from cluster.concurrency.fair_semaphore import FairSemaphore
from schemas.errors import ScopefuseError
from schemas.settings.operations import Limits
from serve_app.http.admission import RetrySchedule

LARGE_BYTES = 64 * 2**10
LARGE_BODIES_PER_TENANT = 4
SLOWEST_BYTES_A_SECOND = 16 * 2**10
UPLOADS_PER_REQUEST = 2  # of `limits.requests`
CHECK_SECONDS = 0.1  # one timer looks at all deadlines, so that a body that arrives at once needs none


class Uploads:
    """The requests whose bodies are still being read or parsed. Belongs to one event loop."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.large_slots = FairSemaphore(math.inf, lambda: LARGE_BODIES_PER_TENANT)
        self.large_bytes = 0
        self.waiting_bytes: Counter[str] = Counter()
        self.retries = RetrySchedule()
        self._count = 0
        self._by_tenant: dict[str, list[Upload]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, upload: "Upload") -> None:
        """With no room, the tenant with the most loses its oldest. Refusing the newest would let stalled ones win."""
        self._by_tenant.setdefault(upload.tenant, []).append(upload)
        self._count += 1
        if self._count > UPLOADS_PER_REQUEST * self.limits.requests:
            max(self._by_tenant.values(), key=len)[0].abort("evicted")
        self._timer = self._timer or asyncio.get_running_loop().call_later(CHECK_SECONDS, self._abort_overdue)

    def remove(self, upload: "Upload") -> None:
        if upload in (uploads := self._by_tenant.get(upload.tenant, [])):
            uploads.remove(upload)
            self._count -= 1
            if not uploads:
                del self._by_tenant[upload.tenant]

    def _abort_overdue(self) -> None:
        now = time.monotonic()
        for upload in [*chain.from_iterable(self._by_tenant.values())]:
            if upload.due < now:
                upload.abort("overdue")
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(CHECK_SECONDS, self._abort_overdue) if self._count else None


class Upload:
    """One request's body. Enter it for as long as the body is in memory."""

    def __init__(self, uploads: Uploads, tenant: str, receive: Receive, max_bytes: int) -> None:
        self.tenant = tenant
        self.nbytes = 0
        self.due = math.inf
        """When the next chunk must have come."""
        self._uploads = uploads
        self._receive = receive
        self._max_bytes = max_bytes
        self._charged_bytes = 0
        self._has_slot = False
        self._abort_reason: str | None = None

    async def __aenter__(self) -> Self:
        self._cancellation = await asyncio.Timeout(None).__aenter__()
        self._uploads.add(self)
        return self

    async def __aexit__(self, *exception: Any) -> None:
        self._uploads.remove(self)
        self._uploads.large_bytes -= self._charged_bytes
        if self._has_slot:
            self._uploads.large_slots.release(self.tenant)
        try:
            await self._cancellation.__aexit__(*exception)
        except TimeoutError:
            raise self._abort_error() from None

    async def read(self, declared_bytes: int) -> list[bytes]:
        """Returns the chunks, since joining a large body would hold up the event loop."""
        self._check_size(declared_bytes)
        chunks, timeout = [], self._uploads.limits.body_timeout
        self.due = time.monotonic() + timeout
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(chunk := message.get("body", b""))
            self.nbytes += len(chunk)
            self._check_size(self.nbytes)
            if self.nbytes > LARGE_BYTES:
                if not self._has_slot:
                    await self._wait_for_slot(declared_bytes or self._max_bytes)
                self._charge()
            if not message.get("more_body"):
                self.due = math.inf
                return chunks
            self.due = min(self.due + len(chunk) / SLOWEST_BYTES_A_SECOND, time.monotonic() + timeout)

    def finish(self) -> None:
        """From here on, admission counts the request, and the upload cannot be aborted."""
        if self._abort_reason:
            raise self._abort_error()
        self._uploads.remove(self)

    def abort(self, reason: Literal["evicted", "overdue"]) -> None:
        """Cancels whatever the request waits for."""
        self._uploads.remove(self)
        self._abort_reason = reason
        self._cancellation.reschedule(0)

    async def _wait_for_slot(self, size: int) -> None:
        """The rest of the body stays with the client meanwhile, except behind Serve's Python proxy, which reads on."""
        uploads = self._uploads
        if uploads.waiting_bytes[self.tenant] > uploads.limits.request_bytes:
            raise uploads.retries.refusal("rate_limited", "too many of the scope's bodies are waiting")
        self.due = math.inf
        uploads.waiting_bytes[self.tenant] += size
        try:
            await uploads.large_slots.acquire(self.tenant)
            self._has_slot = True
        finally:
            uploads.waiting_bytes -= Counter({self.tenant: size})

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            message = f"the body is over this route's limit of {self._max_bytes} bytes"
            raise ScopefuseError("request_too_large", message)

    def _charge(self) -> None:
        uploads = self._uploads
        others = uploads.large_bytes - self._charged_bytes
        if others and others + self.nbytes > uploads.limits.request_bytes:
            message = "the server has all the large requests it can hold; try again"
            raise uploads.retries.refusal("server_overloaded", message)
        uploads.large_bytes, self._charged_bytes = others + self.nbytes, self.nbytes

    def _abort_error(self) -> ScopefuseError:
        if self._abort_reason == "evicted":
            message = "too many of the scope's bodies are arriving"
            return self._uploads.retries.refusal("rate_limited", message)
        message = f"the body stopped, or came slower than {SLOWEST_BYTES_A_SECOND} bytes a second"
        return ScopefuseError("request_timeout", f"{message}; nothing was done")
