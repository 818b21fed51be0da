"""The Python client. It imports nothing else of scopefuse, whose other packages have common names."""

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
