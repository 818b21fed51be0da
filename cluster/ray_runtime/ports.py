"""Checking a port: that it is free before Ray starts, and that it answers afterwards."""

import errno
import ipaddress
import socket
import time
from contextlib import suppress

from schemas.errors import SetupError

LISTEN_WAIT_SECONDS = 10
POLL_SECONDS = 0.05
LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def require_free_port(host: str, port: int) -> None:
    if not 0 < port < 65536:
        raise SetupError(f"port {port} is not between 1 and 65535; choose another with --port")
    try:
        # This sets SO_REUSEADDR, so the closed connections of an earlier server do not count.
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"port {port} is already in use on {host}; choose another with --port"
            raise SetupError(message) from error
        reason = str(error.strerror).partition(" (while")[0]
        raise SetupError(f"cannot listen on {host}:{port} ({reason}); check --host and --port") from error


def wait_until_listening(host: str, port: int) -> None:
    address = LOOPBACK_BY_WILDCARD.get(host, host), port
    deadline = time.monotonic() + LISTEN_WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(address, LISTEN_WAIT_SECONDS):
            return
        time.sleep(POLL_SECONDS)
    raise SetupError(f"nothing answers on {host}:{port}; with --address, run this on the cluster's head node")
