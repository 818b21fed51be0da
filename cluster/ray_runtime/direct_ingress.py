"""What Serve's direct ingress lacks to be the only listener, on one fixed port.

Serve has no options for these, so they reach into its private modules: check them when upgrading Ray.
"""

import socket
import time
from typing import Any
from unittest.mock import patch

import ray
from ray.serve._private import http_util, replica
from ray.serve._private.constants import SERVE_NAMESPACE
from ray.serve._private.proxy_state import ProxyStateManager
from ray.serve.context import _get_global_client

POLL_SECONDS = 0.05


def prepare_worker() -> None:
    """Runs at the start of each worker of a private cluster that serves."""
    # Direct ingress keeps a Python proxy on the head node, even when proxies are disabled.
    patch.object(ProxyStateManager, "_get_target_nodes", lambda *_, **__: []).start()
    # Serve binds without SO_REUSEADDR, so a restart would find its port taken for a minute.
    # Its switch for SO_REUSEPORT, which would let two servers share the port, sets this instead.
    patch.object(http_util, "set_socket_reuse_port", _reuse_address).start()
    patch.object(replica, "start_asgi_http_server", _start_bare_server).start()


def drain(app_name: str, timeout_seconds: float) -> None:
    """Close the port and finish the open requests, which need the deployments that deletion stops at once."""
    client = _get_global_client()
    assert client is not None
    deployments = client.get_serve_details()["applications"][app_name]["deployments"]
    actors = [
        ray.get_actor(details["actor_name"], SERVE_NAMESPACE)
        for deployment in deployments.values()
        for details in deployment["replicas"]
        if details["state"] == "RUNNING"
    ]
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        if all(
            ray.get([actor.__ray_call__.remote(_close_server) for actor in actors], timeout=timeout_seconds)
        ):
            return
        time.sleep(POLL_SECONDS)


def _reuse_address(listener: socket.socket) -> None:
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)


async def _start_bare_server(serves_app: Any, http_options: Any, **options: Any) -> Any:
    """With our application in place of Serve's, which counts and times each request for autoscaling.

    That takes a sixth of a text search, and this replica is the only one.
    """
    app = serves_app.__self__._user_callable_wrapper.user_callable.app
    options["enable_so_reuseport"] = True
    with patch.object(http_util, "_apply_middlewares", lambda bare, _: bare):
        task, server = await http_util.start_asgi_http_server(app, http_options, **options)
    server.config.proxy_headers = server.config.server_header = False
    return task, server


def _close_server(actor: Any) -> bool:
    """Ask a replica's HTTP server, if it has one, to close, and tell whether it has."""
    actor._replica_impl._stop_accepting_direct_ingress()
    server_task = actor._replica_impl._direct_ingress_http_server_task
    return server_task is None or bool(server_task.done())
