"""Every use of Ray's private code, each where Ray has no public way. It imports Ray only when called.

`tests/cluster/ray_runtime/test_internals.py` fails when Ray changes any of it.
"""

import secrets
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

# `worker_process_setup_hook` sets this, but Serve's controller can only be given variables.
SETUP_HOOK_VARIABLE = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
HEAD_RESOURCE = "node:__internal_head__"


@contextmanager
def _replaced(owner_path: str, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner := resolve_name(owner_path), name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*_: object, **__: object) -> None:
    pass


def start_node(process_group: int, **parameters: Any) -> str:
    """Returns the cluster's address. `ray.init` would also start an autoscaler and a log monitor."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    is_head = "gcs_address" not in parameters
    ray_params = RayParams(include_dashboard=False, include_log_monitor=False, no_monitor=True, **parameters)  # type: ignore[arg-type]
    with (
        # In a group of their own, they miss the signals meant for us, and outlast the requests in flight.
        _replaced(
            "ray._private.services", "ConsolePopen", partial(subprocess.Popen, process_group=process_group)
        ),
        # The dashboard's head starts even without a dashboard, for usage statistics.
        _replaced("ray._private.node:Node", "start_api_server", _do_nothing),
        # The raylet insists on an agent. That of a minimal install polls nothing and opens no port.
        _replaced("ray._private.utils", "get_dashboard_dependency_error", ImportError),
    ):
        return str(
            Node(ray_params, head=is_head, shutdown_at_exit=False, ray_init_cluster=is_head).gcs_address
        )


def cpu_quota() -> int:
    """The CPUs that Ray would give a node. It tells them only after the node has started."""
    return int(resolve_name("ray._private.utils:get_num_cpus")())


@contextmanager
def unobtrusive_init() -> Iterator[None]:
    """`ray.init` would replace the caller's SIGTERM handler, and print cluster events among its output."""
    with (
        _replaced("ray._private.utils", "set_sigterm_handler", _do_nothing),
        _replaced("ray._private.worker", "listen_error_messages", _do_nothing),
    ):
        yield


def actor_state(actor: Any) -> str:
    """Such as ALIVE, RESTARTING or DEAD, as this process last heard. Ray's state API needs the dashboard."""
    states = resolve_name("ray.core.generated.gcs_pb2:ActorTableData.ActorState")
    return "UNKNOWN" if (state := actor._get_local_state()) is None else str(states.Name(state))


def put_value(key: str, value: str) -> None:
    """Writes to the cluster's key-value store. The public way to share a value costs an actor's process."""
    resolve_name("ray.experimental.internal_kv")._internal_kv_put(key, value, overwrite=True)


def pop_value(key: str) -> str | None:
    store = resolve_name("ray.experimental.internal_kv")
    if value := store._internal_kv_get(key):
        store._internal_kv_del(key)
    return value.decode() if value else None


def _serve_client(must_run: bool = True) -> Any:
    return resolve_name("ray.serve.context:_get_global_client")(raise_if_no_controller_running=must_run)


def serve_address() -> tuple[str | None, int] | None:
    """The host and port of the cluster's Serve, if it runs. `serve.status` does not give them."""
    client = _serve_client(must_run=False)
    return (client.http_config.host, client.http_config.port) if client else None


def serve_polling_every(seconds: float) -> AbstractContextManager[None]:
    """`serve.run` looks once a second. Polling ourselves, we could not wait until the proxies have the route."""
    return _replaced("ray.serve._private.client", "CLIENT_POLLING_INTERVAL_S", seconds)


def serve_controller() -> Any:
    return _serve_client()._controller


def is_deployed(controller: Any, app_name: str, timeout: float) -> bool:
    """`serve.status` takes no timeout, and would wait for ever for a stopped controller."""
    import ray

    messages = resolve_name("ray.serve.generated.serve_pb2")
    status = messages.StatusOverview.FromString(
        ray.get(controller.get_serve_status.remote(app_name), timeout=timeout)
    )
    return bool(status.app_status.status != messages.APPLICATION_STATUS_NOT_STARTED)


def begin_deleting(app_name: str) -> None:
    """`serve.delete` would wait for up to a minute."""
    resolve_name("ray.serve:delete")(app_name, _blocking=False)


def running_replicas(app_name: str) -> list[Any]:
    """The actors of an application's replicas. `serve.status` only counts them."""
    import ray

    deployments = _serve_client().get_serve_details()["applications"][app_name]["deployments"]
    return [
        ray.get_actor(replica["actor_name"], resolve_name("ray.serve._private.constants:SERVE_NAMESPACE"))
        for deployment in deployments.values()
        for replica in deployment["replicas"]
        if replica["state"] == "RUNNING"
    ]


@cache
def cluster_secret() -> str:
    """The same in all of a cluster's processes, and guarded by Ray's token."""
    store = resolve_name("ray.experimental.internal_kv")
    store._internal_kv_put("scopefuse/secret", secrets.token_hex(16), overwrite=False)
    return str(store._internal_kv_get("scopefuse/secret").decode())


class Ingress(NamedTuple):
    """An ingress replica, as its HTTP server needs it."""

    app: Any
    host: str
    port: int
    keep_alive_seconds: int
    prefix: str
    serves_app: Any
    """The application in Serve's wrapper, which also answers health checks."""
    add_open_requests: Callable[[int], None]
    """To the count by which Serve scales and drains."""


def take_over_ingress(start_server: Callable[[Ingress], object], deployment: str | None = None) -> None:
    """From now on, it starts this process's HTTP server: for a replica of that deployment, or of any."""
    from ray.serve._private import replica

    start_serves_own = replica.start_asgi_http_server  # type: ignore[attr-defined]

    async def start(wrapped_app: Any, options: Any, **more: Any) -> object:
        own = wrapped_app.__self__
        if deployment not in (None, own._deployment_id.name):
            return await start_serves_own(wrapped_app, options, **more)

        def add_open_requests(count: int) -> None:
            own._metrics_manager._num_ongoing_requests += count

        app, prefix = own._user_callable_wrapper.user_callable.app, (own._route_prefix or "").rstrip("/")
        address = options.host, options.port, options.keep_alive_timeout_s
        return start_server(Ingress(app, *address, prefix, wrapped_app, add_open_requests))

    replica.start_asgi_http_server = start  # type: ignore[attr-defined,assignment]


def start_no_proxy() -> None:
    """Direct ingress keeps a Python proxy on the head node, even when proxies are disabled."""
    resolve_name("ray.serve._private.proxy_state:ProxyStateManager")._get_target_nodes = lambda *_: []


def take_over_haproxy(configure: Callable[..., str]) -> None:
    """From now on, it writes HAProxy's configuration, given the fields of a `Proxy`. Serve's has no hooks."""
    import ray

    haproxy = resolve_name("ray.serve._private.haproxy")

    def make_folder(api: Any) -> None:
        # Serve's is one that every user of the machine shares.
        folder = tempfile.mkdtemp(prefix="haproxy-", dir=ray.get_runtime_context().get_temp_dir())
        api.config_file_path = f"{folder}/haproxy.cfg"
        api.cfg.socket_path, api.cfg.server_state_file = f"{folder}/admin", f"{folder}/state"

    def write_configuration(api: Any) -> None:
        backends = [own for own in api.backend_configs.values() if own.protocol == "HTTP"]
        text = configure(
            host=api.cfg.http_options.host or "0.0.0.0",
            port=api.cfg.http_options.port,
            node_ip=ray.util.get_node_ip_address(),
            admin_socket=Path(api.cfg.socket_path),
            secret=cluster_secret(),
            backends=[
                {
                    "name": own.name,
                    "prefix": own.path_prefix,
                    "ingress": own.ingress_deployment_name,
                    "servers": {server.name: (server.host, server.port) for server in own.servers},
                }
                for own in backends
            ],
            takes_traffic=api.cfg.build_health_route_info(backends).healthy,
            keep_alive_seconds=api.cfg.http_options.keep_alive_timeout_s,
            answer_seconds=api.cfg.timeout_server_s,
        )
        Path(api.config_file_path).write_text(text)

    haproxy.HAProxyApi._initialize_directories_and_error_files = make_folder
    haproxy.HAProxyApi._generate_config_file_internal = write_configuration
    # Each would open another port: one for status pages that we do not make, and one for a Python proxy.
    haproxy.haproxy_metrics_auth_required = _do_nothing
    manager = resolve_name("ray.serve._private.proxy_state:ProxyStateManager")
    manager._start_fallback_proxy_if_needed = _do_nothing
