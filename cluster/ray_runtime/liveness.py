"""Noticing that Ray is gone. Its own calls would wait for ever."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from schemas.errors import SetupError

PROBE_SECONDS = 1

_vital: ContextVar[tuple[tuple[str, str, int], ...]] = ContextVar("vital", default=())
"""The name, host and port of each process that this one cannot go on without."""


class ClusterLost(SetupError):
    """Nothing more can be asked of Ray, not even to stop."""


@contextmanager
def watching(private_address: str | None) -> Iterator[None]:
    """Enter this once connected. Another cluster's head may come back, and Ray bounds the wait for it."""
    from ray._private.worker import global_worker

    vital = []
    if node := global_worker.node:  # Ray Client has none
        vital.append(("raylet", node.node_ip_address, node.node_manager_port))
    if private_address:
        head = urlsplit(f"//{private_address}")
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


def actor_state(actor: Any) -> str:
    """As this process last heard it, such as ALIVE, RESTARTING or DEAD. It asks nobody."""
    from ray.core.generated.gcs_pb2 import ActorTableData  # type: ignore[import-untyped,attr-defined,unused-ignore]

    state = actor._get_local_state()
    return "UNKNOWN" if state is None else str(ActorTableData.ActorState.Name(state))
