"""Running coroutines side by side."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

Result = TypeVar("Result")


async def gather_or_cancel(parts: Iterable[Awaitable[Result]]) -> list[Result]:
    """The first failure is raised as it is, and stops the others, which would be paid for in vain."""
    tasks = list(map(asyncio.ensure_future, parts))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
