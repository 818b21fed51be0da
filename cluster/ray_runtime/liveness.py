"""Noticing that Ray is gone. Its own calls would wait for ever."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import urlsplit

from schemas.errors import SetupError

PROBE_SECONDS = 1

_watched: ContextVar[tuple[tuple[str, str, int], ...]] = ContextVar("watched", default=())
"""The name, host and port of each process that this one cannot go on without."""


class ClusterLost(SetupError):
    """Nothing more can be asked of Ray, not even to stop."""


@contextmanager
def watching_ray(private_head: str | None = None) -> Iterator[None]:
    """Watches this node's raylet and a private head. A shared head may come back, and Ray bounds that wait."""
    import ray

    node = {node["NodeID"]: node for node in ray.nodes()}[ray.get_runtime_context().get_node_id()]
    processes = [("raylet", node["NodeManagerAddress"], node["NodeManagerPort"])]
    if private_head:
        head = urlsplit(f"//{private_head}")
        processes.append(("GCS server", head.hostname, head.port))
    token = _watched.set(tuple(processes))
    try:
        yield
    finally:
        _watched.reset(token)


def require_cluster() -> None:
    """Raises `ClusterLost` if a watched process no longer listens."""
    for name, host, port in _watched.get():
        try:
            socket.create_connection((host, port), PROBE_SECONDS).close()
        except ConnectionRefusedError:
            raise ClusterLost(f"Ray's {name} has died; run the command again") from None
        except OSError:  # too busy to accept, or we are out of descriptors
            continue
