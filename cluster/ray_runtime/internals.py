"""Every use of Ray's private code, each where Ray has no public way. It imports Ray only when called.

`tests/cluster/ray_runtime/test_internals.py` fails when Ray changes any of it.
"""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any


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


def take_over_direct_ingress(start_server: Callable[[Any, Any], object]) -> None:
    """From now on, `start_server(app, http_options)` starts this process's HTTP server, and no proxy runs."""
    from ray.serve._private import proxy_state, replica

    async def start(wrapped_app: Any, http_options: Any, **_: object) -> object:
        return start_server(wrapped_app.__self__._user_callable_wrapper.user_callable.app, http_options)

    replica.start_asgi_http_server = start  # type: ignore[attr-defined,assignment]
    # Direct ingress keeps a Python proxy on the head node, even when proxies are disabled.
    proxy_state.ProxyStateManager._get_target_nodes = lambda *_: []  # type: ignore[method-assign]
