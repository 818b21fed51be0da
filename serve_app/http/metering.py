"""Measuring how much of an event loop's time one request takes."""

import time
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any


@types.coroutine
def metered(work: Coroutine[Any, Any, None], charge: Callable[[float], None]) -> Generator[Any, Any, None]:
    """Runs the coroutine as `await` would, and then charges the processor seconds of its steps."""
    seconds = 0.0
    thrown: BaseException | None = None
    try:
        while True:
            started = time.thread_time()
            try:
                awaited = work.throw(thrown) if thrown else work.send(None)
            except StopIteration:
                return
            finally:
                seconds += time.thread_time() - started
            try:
                thrown = yield awaited
            except BaseException as error:
                thrown = error
    finally:
        charge(seconds)
