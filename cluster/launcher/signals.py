"""Turning stop signals into an orderly exit. Python lets only the main thread set handlers."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], object] | int | None


def sigterm_unwinds() -> AbstractContextManager[None]:
    """Let SIGTERM run `finally` blocks, unless the caller handles it already."""
    current = signal.getsignal(signal.SIGTERM)
    return _handled_by(_exit if current == signal.SIG_DFL else current, signal.SIGTERM)


def uninterrupted() -> AbstractContextManager[None]:
    """Keep a second Ctrl-C from abandoning a cleanup."""
    return _handled_by(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM)


def _exit(number: int, _frame: FrameType | None) -> None:
    sys.exit(128 + number)


@contextmanager
def _handled_by(handler: Handler, *numbers: signal.Signals) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if in_main_thread}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)
