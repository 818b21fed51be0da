"""Either client, driven with or without `await`, since frameworks call both ways on one object."""

import asyncio
from functools import cached_property
from typing import TypeVar

from scopefuse.client.clients import AsyncClient, Client
from scopefuse.client.errors import invalid_argument
from scopefuse.client.exchange import Operation, Page, run, run_async

Result = TypeVar("Result")


class Connection:
    """An adapter writes each method once, as an `Operation`, and runs it here."""

    def __init__(self, client: Client | AsyncClient) -> None:
        if not isinstance(client, Client | AsyncClient):
            raise invalid_argument("client", "must be a scopefuse.Client or a scopefuse.AsyncClient")
        self.client = client

    def run(self, operation: Operation[Result]) -> Result:
        return run(self._blocking._http, self.client._retries, operation)

    async def run_async(self, operation: Operation[Result]) -> Result:
        if isinstance(self.client, Client):
            # Connections for asyncio would belong to one event loop, and nobody would close them.
            return await asyncio.to_thread(self.run, operation)
        return await run_async(self.client._http, self.client._retries, operation)

    @cached_property
    def _blocking(self) -> Client:
        return self.client if isinstance(self.client, Client) else Client(**self.client._arguments)


def all_pages(first: Operation[Page[Result]]) -> Operation[list[Result]]:
    items, rest = yield from first
    while rest:
        more, rest = yield from rest
        items += more
    return items
