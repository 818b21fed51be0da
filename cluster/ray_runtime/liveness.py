"""Noticing that Ray is gone. Its own calls would wait for ever."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import urlsplit

from schemas.errors import SetupError

PROBE_SECONDS = 1

_vital: ContextVar[tuple[tuple[str, str, int], ...]] = ContextVar("vital", default=())
"""The name, host and port of each process that this one cannot go on without."""


class ClusterLost(SetupError):
    """Nothing more can be asked of Ray, not even to stop."""


@contextmanager
def watching_ray(private_head: str | None = None) -> Iterator[None]:
    """Enter this once connected. A shared cluster's head may come back, and Ray bounds the wait for it."""
    import ray

    node = {node["NodeID"]: node for node in ray.nodes()}[ray.get_runtime_context().get_node_id()]
    vital = [("raylet", node["NodeManagerAddress"], node["NodeManagerPort"])]
    if private_head:
        head = urlsplit(f"//{private_head}")
        vital.append(("GCS server", head.hostname, head.port))
    token = _vital.set(tuple(vital))
    try:
        yield
    finally:
        _vital.reset(token)


def require_cluster() -> None:
    for name, host, port in _vital.get():
        try:
            socket.create_connection((host, port), PROBE_SECONDS).close()
        except ConnectionRefusedError:
            raise ClusterLost(f"Ray's {name} has died; run the command again") from None
        except OSError:  # too busy to accept, or we are out of descriptors
            continue
