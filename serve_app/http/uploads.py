"""Receiving bodies, so that a slow, stalled or large one costs other tenants nothing."""

import asyncio
import math
from collections import Counter, defaultdict
from types import TracebackType
from typing import Self

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from cluster.concurrency.fair_semaphore import FairSemaphore
from schemas.errors import ScopefuseError
from schemas.settings.operations import Limits
from serve_app.http.admission import Returns

LARGE_BYTES = 64 * 2**10
LARGE_BODIES_PER_TENANT = 4
SLOWEST_BYTES_A_SECOND = 16 * 2**10
UPLOADS_PER_REQUEST = 2  # of `limits.requests`


class Uploads:
    """The requests that are not yet ready for admission. Belongs to one event loop."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.large_turns = FairSemaphore(math.inf, lambda: LARGE_BODIES_PER_TENANT)
        self.large_bytes = 0
        self.waiting_bytes: Counter[str] = Counter()
        self.returns = Returns()
        self._count = 0
        self._by_tenant: defaultdict[str, dict[Upload, None]] = defaultdict(dict)

    def add(self, upload: "Upload") -> None:
        """With no room, the tenant with the most loses its oldest. Refusing the newest would let stalled ones win."""
        self._by_tenant[upload.tenant][upload] = None
        self._count += 1
        if self._count > UPLOADS_PER_REQUEST * self.limits.requests:
            most = max(self._by_tenant.values(), key=len)
            self.remove(oldest := next(iter(most)))
            oldest.evict()

    def remove(self, upload: "Upload") -> None:
        if upload in (own := self._by_tenant[upload.tenant]):
            del own[upload]
            self._count -= 1
        if not own:
            del self._by_tenant[upload.tenant]


class Upload:
    """One request's body. Enter it for as long as the body is in memory."""

    def __init__(self, uploads: Uploads, tenant: str, receive: Receive, most_bytes: int) -> None:
        self.tenant = tenant
        self.nbytes = 0
        self._uploads = uploads
        self._receive = receive
        self._most_bytes = most_bytes
        self._charged_bytes = 0
        self._has_turn = False
        self._was_evicted = False

    async def __aenter__(self) -> Self:
        self._deadline = await asyncio.timeout(None).__aenter__()
        self._uploads.add(self)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, place: TracebackType | None
    ) -> None:
        self._uploads.remove(self)
        self._uploads.large_bytes -= self._charged_bytes
        if self._has_turn:
            self._uploads.large_turns.release(self.tenant)
        try:
            await self._deadline.__aexit__(kind, error, place)
        except TimeoutError:
            raise self._too_late() from None

    async def read(self, declared_bytes: int) -> list[bytes]:
        """In chunks, since joining a large one would hold up the event loop."""
        self._check_size(declared_bytes)
        clock, patience = asyncio.get_running_loop().time, self._uploads.limits.body_timeout
        chunks, due = [], clock() + patience
        while True:
            self._end_at(due)
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(chunk := message.get("body", b""))
            self.nbytes += len(chunk)
            self._check_size(self.nbytes)
            due = min(due + len(chunk) / SLOWEST_BYTES_A_SECOND, clock() + patience)
            if self.nbytes > LARGE_BYTES:
                if not self._has_turn:
                    await self._wait_for_turn(declared_bytes or self._most_bytes)
                    self._has_turn, due = True, clock() + patience
                self._charge()
            if not message.get("more_body"):
                self._end_at(None)
                return chunks

    async def _wait_for_turn(self, size: int) -> None:
        """The rest stays with the client meanwhile, except behind Serve's proxy, which reads on."""
        uploads = self._uploads
        if uploads.waiting_bytes[self.tenant] > uploads.limits.request_bytes:
            raise uploads.returns.refusal("rate_limited", "too many of the scope's bodies are waiting")
        self._end_at(None)
        uploads.waiting_bytes[self.tenant] += size
        try:
            await uploads.large_turns.acquire(self.tenant)
        finally:
            uploads.waiting_bytes -= Counter({self.tenant: size})

    def finish(self) -> None:
        """From here on, admission counts the request."""
        if self._was_evicted:
            raise self._too_late()
        self._uploads.remove(self)

    def evict(self) -> None:
        self._end_at(0)
        self._was_evicted = True

    def _end_at(self, when: float | None) -> None:
        if not (self._was_evicted or self._deadline.expired()):
            self._deadline.reschedule(when)

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            message = f"the body is over this route's limit of {self._most_bytes} bytes"
            raise ScopefuseError("request_too_large", message)

    def _charge(self) -> None:
        uploads = self._uploads
        others = uploads.large_bytes - self._charged_bytes
        if others and others + self.nbytes > uploads.limits.request_bytes:
            message = "the server has all the large requests it can hold; try again"
            raise uploads.returns.refusal("server_overloaded", message)
        uploads.large_bytes, self._charged_bytes = others + self.nbytes, self.nbytes

    def _too_late(self) -> ScopefuseError:
        if self._was_evicted:
            return self._uploads.returns.refusal(
                "rate_limited", "too many of the scope's bodies are arriving"
            )
        return ScopefuseError(
            "request_timeout",
            f"the body stopped, or came slower than {SLOWEST_BYTES_A_SECOND} bytes a second; nothing was done",
        )
