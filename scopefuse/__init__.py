"""Hybrid search over AI agents' memories: the Python client. Its names are those in `__all__`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scopefuse.client.clients import AsyncClient, Client
    from scopefuse.client.errors import (
        AccessError,
        ConflictError,
        Error,
        InvalidRequestError,
        NotFoundError,
        UnavailableError,
    )
    from scopefuse.client.memories import Hit, Hits, Memory, NewMemory

__all__ = [
    "AccessError",
    "AsyncClient",
    "Client",
    "ConflictError",
    "Error",
    "Hit",
    "Hits",
    "InvalidRequestError",
    "Memory",
    "NewMemory",
    "NotFoundError",
    "UnavailableError",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Late, so that the command line starts without httpx."""
        if name not in __all__:
            raise AttributeError(f"module 'scopefuse' has no attribute {name!r}")
        from scopefuse import client

        return getattr(client, name)

    def __dir__() -> list[str]:
        return __all__
