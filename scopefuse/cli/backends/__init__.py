"""Commands use the HTTP API: a server's, or one in their own process. Each is imported only when it is used."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, TypeVar

from scopefuse.cli.backends.remote import RemoteBackend
from scopefuse.cli.invocation import Invocation

if TYPE_CHECKING:
    from cluster.engine import Engine
    from schemas.settings.root import Settings

Result = TypeVar("Result")


def through_the_api(
    cli: Invocation,
    url: str | None,
    token: str | None,
    work: Callable[[RemoteBackend], Awaitable[Result]],
    open_engine: "Callable[[Settings], Awaitable[Engine]] | None" = None,
) -> Result:
    """Without `url` or `open_engine`, the store must exist, and no model is loaded."""
    cli.check_destination(url)
    settings = cli.settings

    async def run() -> Result:
        if url is not None:
            async with aclosing(RemoteBackend(url, token)) as server:
                return await work(server)
        from scopefuse.cli.backends.local import brief_backend, engine_without_models

        async with brief_backend(settings, open_engine or engine_without_models) as server:
            return await work(server)

    return asyncio.run(run())
