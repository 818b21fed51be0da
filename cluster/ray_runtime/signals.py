"""Turning stop signals into an orderly exit. Python lets only the main thread set handlers."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], object] | int | None

STOP_SECONDS = 25  # Kubernetes allows 30


def sigterm_unwinds() -> AbstractContextManager[None]:
    """Let SIGTERM run `finally` blocks, unless the caller handles it already."""
    current = signal.getsignal(signal.SIGTERM)
    return _handled_by(_exit if current == signal.SIG_DFL else current, signal.SIGTERM)


@contextmanager
def sigterm_ends_in_time() -> Iterator[None]:
    """End the process if it is still in this block long after SIGTERM. No handler runs during a native call."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)

    def watch() -> None:
        with open(read_end, "rb", buffering=0) as numbers:  # noqa: PTH123
            if bytes([signal.SIGTERM]) in iter(lambda: numbers.read(1), b""):
                with _deadline():
                    numbers.readall()

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    previous = signal.set_wakeup_fd(write_end)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        os.close(write_end)
        watcher.join()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Keep a second Ctrl-C from abandoning a cleanup, which therefore gets a deadline."""
    with _handled_by(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM), _deadline():
        yield


@contextmanager
def _deadline() -> Iterator[None]:
    (timer := threading.Timer(STOP_SECONDS, _give_up)).start()
    try:
        yield
    finally:
        timer.cancel()


def _give_up() -> None:
    """Exit at once. A private cluster's watchdog removes what is left."""
    try:
        os.write(2, f"error: Ray did not stop within {STOP_SECONDS} s; leaving without it\n".encode())
    finally:
        os._exit(1)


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
