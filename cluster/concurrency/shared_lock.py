"""A lock that many readers or one writer hold."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class SharedLock:
    """For one event loop. They are served in order, so neither kind starves."""

    def __init__(self) -> None:
        self.is_writing = False
        self._turn, self._is_free, self._readers = asyncio.Lock(), asyncio.Event(), 0
        self._is_free.set()

    async def begin_reading(self) -> None:
        async with self._turn:
            self._readers += 1
            self._is_free.clear()

    def end_reading(self) -> None:
        self._readers -= 1
        if not self._readers:
            self._is_free.set()

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        async with self._turn:
            await self._is_free.wait()
            self.is_writing = True
            try:
                yield
            finally:
                self.is_writing = False
