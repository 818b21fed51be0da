"""Connecting this process to Ray: to a private cluster that it starts, or to an existing one."""

import atexit
import logging
import os
import shutil
import socket
import sys
import textwrap
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

from cluster.ray_runtime import environment, internals, private_node
from cluster.ray_runtime.liveness import ClusterLost, watching_ray
from cluster.ray_runtime.signals import sigterm_ends_in_time, sigterm_unwinds, uninterrupted
from schemas.errors import SetupError

# Ray puts the current folder first on its workers' path, where a user's `schemas.py` would hide ours.
INSTALL_FOLDER = Path(__file__).resolve().parents[2]
CONNECT_TIMEOUT_SECONDS = 3


class StartupError(SetupError):
    """A failure that Ray's logs may explain, so a private cluster keeps them."""


@contextmanager
def ray_cluster(address: str | None) -> Iterator[None]:
    """Enter this before anything imports Ray."""
    cluster = _private_cluster() if address is None else _existing_cluster(address)
    with environment.applied(environment.DRIVER), sigterm_unwinds(), sigterm_ends_in_time(), cluster:
        yield


@contextmanager
def _private_cluster() -> Iterator[None]:
    if "ray" in sys.modules:
        raise RuntimeError("Ray reads its flags on import: enter ray_cluster() first, once in a process")
    folder = private_node.make_folder()
    keep_logs = False
    with environment.applied(environment.private_cluster(folder)):
        try:
            try:
                with chdir(INSTALL_FOLDER):
                    address = private_node.start(folder)
                _connect(address)
            except Exception as error:
                raise StartupError(f"Ray did not start ({_summary(error)})") from error
            with watching_ray(private_head=address):
                yield
        except (StartupError, ClusterLost) as error:
            keep_logs = True
            raise type(error)(f"{error}; logs are in {folder}") from error
        finally:
            with uninterrupted():
                try:
                    _disconnect()
                finally:
                    private_node.stop(folder)
                if not keep_logs:
                    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _existing_cluster(address: str) -> Iterator[None]:
    target = os.environ.get("RAY_ADDRESS", address) if address == "auto" else address
    try:
        try:
            _probe(target)
            with environment.applied(environment.FEW_CONNECTION_ATTEMPTS):
                _connect(address)
        except Exception as error:
            raise SetupError(
                f"cannot connect to Ray at {address} ({_summary(error)}); "
                "check --address, or leave it out to start a private cluster"
            ) from error
        with nullcontext() if "://" in target else watching_ray():  # Ray Client has no node
            yield
    finally:
        with uninterrupted():
            _disconnect()


def _probe(address: str) -> None:
    """Fail at once, and without Ray's warnings, where nothing listens."""
    if address == "auto":
        return
    url = urlsplit(address if "://" in address else f"//{address}")
    if not (url.hostname and url.port):
        raise ValueError("expected HOST:PORT or auto")
    socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT_SECONDS).close()
    if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
        _require_grpc(url.netloc)


def _require_grpc(target: str) -> None:
    """Catch the port of something else, such as Ray's dashboard, which Ray would try for 40 seconds."""
    import grpc  # type: ignore[import-untyped]

    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(CONNECT_TIMEOUT_SECONDS)
        except grpc.FutureTimeoutError:
            raise ConnectionError("what listens there is not Ray's head") from None


def _connect(address: str) -> None:
    import ray

    # Serve sets its logger's level itself when it is imported, but leaves filters alone.
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
    with chdir(INSTALL_FOLDER), internals.unobtrusive_init():
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)


def _disconnect() -> None:
    # An interrupted start may have left Ray unimported.
    if ray := sys.modules.get("ray"):
        if isinstance(sys.exception(), ClusterLost):
            atexit.register(_fail_at_once)  # it runs before Ray's own
        else:
            ray.shutdown()


def _fail_at_once() -> None:
    """Without its cluster, Ray hangs in its shutdown, and without that shutdown it crashes in Python's."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(1)


def _summary(error: Exception) -> str:
    return textwrap.shorten(str(error), 400) or type(error).__name__
