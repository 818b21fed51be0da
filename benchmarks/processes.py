"""Runs a server as a child process on loopback, and leaves nothing of it behind."""

import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil

from benchmarks.errors import BenchmarkError

LOOPBACK = "127.0.0.1"
START_SECONDS = 300  # allows for a model download
STOP_SECONDS = 60  # Ray Serve may drain for 30
POLL_SECONDS = 0.25
LOG_TAIL_CHARACTERS = 4000


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(
    command: Sequence[str], is_ready: Callable[[str], bool], env: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Enters once `is_ready` holds; it is given the server's output so far."""
    with NamedTemporaryFile(suffix=".log") as log:
        server = subprocess.Popen(command, env=env, stdout=log, stderr=subprocess.STDOUT)
        try:
            _wait_until_ready(server, Path(log.name), is_ready)
            yield
        finally:
            _stop(server)


def _wait_until_ready(server: subprocess.Popen[bytes], log: Path, is_ready: Callable[[str], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not is_ready(output := log.read_text(errors="replace")):
        if server.poll() is not None or time.monotonic() > deadline:
            raise BenchmarkError(f"the server did not become ready:\n{output[-LOG_TAIL_CHARACTERS:]}")
        time.sleep(POLL_SECONDS)


def _stop(server: subprocess.Popen[bytes]) -> None:
    """Waits for descendants too: one that lingered would take CPU from the next system."""
    if server.poll() is not None:
        return
    descendants = psutil.Process(server.pid).children(recursive=True)
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(STOP_SECONDS)
    server.kill()
    server.wait()
    for descendant in descendants:
        with suppress(psutil.NoSuchProcess):
            descendant.kill()
    psutil.wait_procs(descendants, timeout=5)
