"""How requests reach the ingress replicas: through an HAProxy on each node, or straight to a sole one.

Serve's controller hands its variables down to every proxy and replica. So one variable, which names a function for
each of them to run first, sets up a whole cluster, and its nodes need none.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cluster.ray_runtime import direct_ingress, environment, internals

_is_guarded = False


class Backend(NamedTuple):
    """One Serve application."""

    name: str
    prefix: str
    ingress: str
    """The deployment's name."""
    servers: dict[str, tuple[str, int]]
    """Each replica's host and port, by its name."""


class Proxy(NamedTuple):
    """What Serve knows when it starts or reloads one node's HAProxy."""

    host: str
    port: int
    node_ip: str
    admin_socket: Path
    secret: str
    """To be sent to the replicas, in `direct_ingress.SECRET_HEADER`."""
    backends: list[Backend]
    takes_traffic: bool = True
    """False until Serve knows the routes, and while the node is being drained."""
    keep_alive_seconds: int = 90
    answer_seconds: int | None = None


def prepare_worker_behind_haproxy(ingress: str, configuration: Callable[[Proxy], str]) -> None:
    """Call this before Serve is imported. The deployment `ingress` then answers only those with the secret."""
    global _is_guarded
    os.environ.update(environment.BEHIND_HAPROXY)

    def configure(backends: list[dict[str, object]], **proxy: object) -> str:
        return configuration(Proxy(backends=[Backend(**own) for own in backends], **proxy))  # type: ignore[arg-type]

    internals.take_over_haproxy(configure)
    internals.take_over_ingress(direct_ingress.start_guarded_server, ingress)
    _is_guarded = True


def is_behind_open_haproxy() -> bool:
    """Serve's own set-up, in which replicas and status pages answer anyone."""
    return os.environ.get("RAY_SERVE_ENABLE_HA_PROXY") == "1" and not _is_guarded


def is_behind_python_proxy() -> bool:
    return "1" not in map(os.environ.get, ("RAY_SERVE_ENABLE_HA_PROXY", "RAY_SERVE_ENABLE_DIRECT_INGRESS"))
