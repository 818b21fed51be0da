"""The ingress replica's HTTP server, as the only listener, on one fixed port.

Serve's own server times each request for autoscaling, which takes a sixth of a text search and is of no use to a
sole replica. It also binds without SO_REUSEADDR, so a restart would find its port taken for a minute.
"""

import asyncio
import logging
import socket
import time
from typing import Any

import ray
import uvicorn

from cluster.ray_runtime import internals

POLL_SECONDS = 0.05

_servers: list[tuple[asyncio.Task[None], uvicorn.Server]] = []
"""This process's server, if it is the ingress replica."""


def prepare_worker() -> None:
    """Runs at the start of each worker of a private cluster that serves."""
    internals.take_over_direct_ingress(start_server)


def start_server(app: Any, options: Any) -> tuple[asyncio.Task[None], uvicorn.Server]:
    listener = socket.socket(socket.AF_INET6 if ":" in options.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((options.host, options.port))
    except OSError as error:  # in the form on which Serve tries again
        raise RuntimeError(f"Failed to bind to address '{options.host}:{options.port}'.") from error
    logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
    config = uvicorn.Config(
        app,
        timeout_keep_alive=options.keep_alive_timeout_s,
        lifespan="off",
        access_log=False,
        log_config=None,
        proxy_headers=False,
        server_header=False,
    )
    server = uvicorn.Server(config)
    _servers.append((asyncio.create_task(server.serve([listener])), server))
    return _servers[-1]


def close_server(_replica: object) -> bool:
    """Asks this process's server, if it has one, to close, and tells whether it has."""
    for _, server in _servers:
        server.should_exit = True
    return all(task.done() for task, _ in _servers)


def drain(app_name: str, timeout: float) -> None:
    """Closes the port and finishes the open requests, which need the deployments that deletion stops at once."""
    actors, deadline = internals.running_replicas(app_name), time.monotonic() + timeout
    while time.monotonic() < deadline:
        if all(ray.get([actor.__ray_call__.remote(close_server) for actor in actors], timeout=timeout)):
            return
        time.sleep(POLL_SECONDS)
