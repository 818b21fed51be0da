"""The processes of a one-machine Ray that belongs to this command alone."""

import os
import secrets
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from cluster.ray_runtime import environment, internals

OBJECT_STORE_BYTES = 200 * 2**20
# A Unix socket's path holds 103 bytes on macOS and 107 on Linux. Ray adds up to 68, our folder 19.
MAX_TEMP_ROOT_BYTES = 16
EXIT_WAIT_SECONDS = 2
WATCHDOG = "scopefuse-watchdog"


def make_folder() -> Path:
    """A folder for the node's home, token, sockets and logs, which only this user can read."""
    temp_root = tempfile.gettempdir()
    is_short = len(os.fsencode(temp_root)) <= MAX_TEMP_ROOT_BYTES
    folder = Path(tempfile.mkdtemp(prefix="scopefuse-", dir=temp_root if is_short else "/tmp"))
    (folder / "auth_token").write_text(secrets.token_hex(32))
    # Without this file, Ray's usage module asks cloud metadata addresses where it runs, even when off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return folder


def start(folder: Path, **overrides: Any) -> str:
    """Return the cluster's address. On Linux the node's processes die with the calling thread.

    With a `gcs_address` among the overrides, the node joins that cluster.
    """
    parameters = {
        # Ray opens its folder to every user, so it must not be the one that holds the token.
        "temp_dir": str(folder / "ray"),
        "object_store_memory": OBJECT_STORE_BYTES,
        "num_cpus": min(len(os.sched_getaffinity(0)), internals.cpu_quota()),  # Ray ignores `taskset`
    }
    with environment.applied(environment.private_home(folder)):
        return internals.start_node(_start_watchdog(folder), **parameters | overrides)


def _start_watchdog(folder: Path) -> int:
    """Return a new process group that is killed if this process dies without calling `stop`.

    Ray's agents would otherwise linger for a minute.
    """
    read_end, _write_end = os.pipe()  # the write end stays open for as long as this process lives
    command = ["sh", "-c", 'read _; rm -rf "$1"; kill -KILL 0', WATCHDOG, str(folder)]
    pid = os.posix_spawn(
        "/bin/sh", command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, read_end, 0)], setpgroup=0
    )
    os.close(read_end)
    return pid


def stop(folder: Path) -> None:
    """Kill the node's processes, however far its start had come. They hold nothing worth saving."""
    processes, groups = [], []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(str(folder) in argument for argument in child.cmdline()):
                child.suspend()  # or the raylet could start a worker that the list misses
                processes += [child, *child.children(recursive=True)]
                groups += [child.pid] if WATCHDOG in child.cmdline() else []
    for group in groups:  # it also holds the agents of a raylet that has died
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=EXIT_WAIT_SECONDS)
