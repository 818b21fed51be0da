"""The environment variables that configure Ray, most of which have no other switch."""

import os
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

Variables = Mapping[str, str | None]
"""`None` removes a variable."""

DRIVER: Variables = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the current folder and start every worker through uv.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray would answer SIGTERM with a stack dump.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    "RAY_SERVE_LOG_TO_STDERR": "0",
    # The handles between deployments are made here, and take gRPC from this.
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "1",
}

SERVE = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "1",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "10000",
    # A hung replica cannot drain, and would keep the port that its successor needs.
    "RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS": "1",
}

BEHIND_HAPROXY = SERVE | {
    "RAY_SERVE_ENABLE_HA_PROXY": "1",
    "RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S": "1",  # a dead HAProxy is replaced after three
    # A Python process would parse a log line for each request.
    "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
    # The proxies learn within a second that a replica is leaving, and a connection that it refuses goes to another.
    "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "2",
}

# By default Ray keeps trying an address for many minutes.
FEW_CONNECTION_ATTEMPTS: Variables = {
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_nums_py_gcs_reconnect_retry": "1",
}


def without_proxy(port: int) -> dict[str, str]:
    return SERVE | {
        "RAY_SERVE_ENABLE_HA_PROXY": "0",
        "RAY_SERVE_DIRECT_INGRESS_MIN_HTTP_PORT": str(port),
        "RAY_SERVE_DIRECT_INGRESS_MAX_HTTP_PORT": str(port + 1),  # exclusive
        # No load balancer has to learn that a replica is leaving, or that its port has a new owner.
        "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0",
        "RAY_SERVE_PORT_QUARANTINE_S": "0",
    }


def private_cluster(folder: Path) -> Variables:
    return {
        "RAY_ADDRESS": None,
        "RAY_REDIS_ADDRESS": None,
        # Despite its name it holds on Linux too: the node's address is then loopback.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Each replica's gRPC port listens on every interface, guarded by this token alone.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": None,
        "RAY_AUTH_TOKEN_PATH": str(folder / "auth_token"),
        # Ray's own metrics and task events have no reader here, and cost CPU even when idle.
        "RAY_enable_metrics_collection": "0",
        "RAY_task_events_report_interval_ms": "0",
        "RAY_event_stats": "0",
        "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
        # Workers started ahead lack Serve's variables, so none would be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # Ray would start four processes of 40 MB to spill a job's blocks, and four to read them back.
        "RAY_max_io_workers": "1",
        # Arrow's joins ignore `set_memory_pool`, and their own allocator keeps what they have freed.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        # The replicas already run side by side.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        # A replica that fails its first start would fail the same way again.
        "RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT": "1",
    }


def private_home(folder: Path) -> Variables:
    """Move the home folder for Ray's sake. Links keep the user's caches, logins and credential helpers in reach."""
    home = Path.home()
    with suppress(OSError):  # a container's user may have no home
        for name in {".aws", *(path.name for path in home.glob(".*"))} - {".ray"}:
            with suppress(FileExistsError):
                (folder / name).symlink_to(home / name)
    return {
        "HOME": str(folder),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(home / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
    }


@contextmanager
def applied(variables: Variables) -> Iterator[None]:
    previous = {name: os.environ.get(name) for name in variables}
    try:
        _assign(variables)
        yield
    finally:
        _assign(previous)


def _assign(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
