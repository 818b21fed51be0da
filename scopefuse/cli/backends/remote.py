"""Working through the HTTP API."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from schemas.errors import ScopefuseError, SetupError
from schemas.json import Json
from scopefuse.client import Error
from scopefuse.client.clients import RETRIES
from scopefuse.client.exchange import Call, Operation, Reply, http_options, path_of, run_async, single

Result = TypeVar("Result")

REQUESTS_IN_FLIGHT = 32
TIMEOUT_SECONDS = 600  # a full batch of long texts takes minutes to embed


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if error.code is None:
            raise SetupError(str(error)) from None
        raise ScopefuseError(error.code, str(error), error.details, error.status) from None


class RemoteBackend:
    def __init__(
        self,
        url: str,
        token: str | None,
        transport: httpx.AsyncBaseTransport | None = None,
        url_flag: str = "--url",
    ) -> None:
        with _as_our_errors():
            options = http_options(url, token, TIMEOUT_SECONDS, (url_flag, "--token"))
        self._http = httpx.AsyncClient(**options, transport=transport)
        self._slots = asyncio.Semaphore(REQUESTS_IN_FLIGHT)

    async def run(self, operation: Operation[Result]) -> Result:
        async with self._slots:
            with _as_our_errors():
                return await run_async(self._http, RETRIES, operation)

    async def batch(self, scope_id: str, body: bytes) -> None:
        await self.run(single(Call("POST", path_of("scopes", ("scope", scope_id), "batch"), body)))

    async def post(self, scope_id: str, route: str, body: Json) -> Reply:
        """To a route below the scope's path."""
        return await self.run(single(Call("POST", path_of("scopes", ("scope", scope_id), route), body)))

    async def call(self, method: str, path: str, body: Json | None) -> Any:
        return (await self.run(single(Call(method, path, body)))).body

    async def aclose(self) -> None:
        await self._http.aclose()
