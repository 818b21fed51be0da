"""An ingress replica's HTTP server: a sole one's on the public port, or one that answers only the cluster's proxies.

Serve's own server takes a sixth of a text search to time each request. It also binds without SO_REUSEADDR, so a
restart would find its port taken for a minute.
"""

import asyncio
import hmac
import logging
import socket
import time
from typing import TYPE_CHECKING, Any, TypeAlias

from cluster.ray_runtime import internals

if TYPE_CHECKING:
    import uvicorn

POLL_SECONDS = 0.05
HEALTH_PATH = "/-/healthz"
SECRET_HEADER = "x-scopefuse-proxy"

Server: TypeAlias = "tuple[asyncio.Task[None], uvicorn.Server]"

_servers: list[Server] = []
"""This process's server, if it is an ingress replica."""


def prepare_worker() -> None:
    """Runs at the start of each of Serve's processes, where a sole replica takes the requests."""
    internals.start_no_proxy()
    internals.take_over_ingress(start_server)


def start_guarded_server(ingress: internals.Ingress) -> Server:
    """It listens on the node's address, whatever the public one is, so that other nodes' proxies reach it."""
    import ray

    app = guarded(ingress, internals.cluster_secret())
    return start_server(ingress._replace(app=app, host=ray.util.get_node_ip_address()))


def guarded(ingress: internals.Ingress, secret: str) -> Any:
    name, expected = SECRET_HEADER.encode(), secret.encode()

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if not hmac.compare_digest(dict(scope["headers"]).get(name, b""), expected):
            await send({"type": "http.response.start", "status": 403})
            await send({"type": "http.response.body"})
        elif scope["path"] == HEALTH_PATH:
            await ingress.serves_app(scope, receive, send)
        else:
            scope["root_path"] = ingress.prefix
            ingress.add_open_requests(1)
            try:
                await ingress.app(scope, receive, send)
            finally:
                ingress.add_open_requests(-1)

    return app


def start_server(options: internals.Ingress) -> Server:
    import uvicorn

    listener = socket.socket(socket.AF_INET6 if ":" in options.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((options.host, options.port))
    except OSError as error:  # in the form on which Serve tries again
        raise RuntimeError(f"Failed to bind to address '{options.host}:{options.port}'.") from error
    logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
    config = uvicorn.Config(
        options.app,
        timeout_keep_alive=options.keep_alive_seconds,
        ws="none",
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
    import ray

    actors, deadline = internals.running_replicas(app_name), time.monotonic() + timeout
    while time.monotonic() < deadline:
        if all(ray.get([actor.__ray_call__.remote(close_server) for actor in actors], timeout=timeout)):
            return
        time.sleep(POLL_SECONDS)
