"""What `internals.py` relies on in Ray, and that no other module relies on any of it. Nothing here starts Ray."""

import ast
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest

from cluster.ray_runtime import environment, internals

ROOT = Path(__file__).parents[3]
FOLDERS = ("schemas", "retrieval", "cluster", "serve_app", "jobs", "scopefuse", "benchmarks")
PRIVATE_PATH = re.compile(r"ray([.:]\w+)*[.:](_[a-z]|generated|internal_kv)|unittest")

# Each function that we call or replace, and the arguments that it must accept.
CALLS = {
    "ray._private.node:Node": ["ray_params", "head", "shutdown_at_exit", "ray_init_cluster"],
    "ray._private.parameter:RayParams": [
        *("include_dashboard", "include_log_monitor", "no_monitor", "temp_dir", "object_store_memory"),
        *("num_cpus", "gcs_address", "node_ip_address"),
    ],
    "ray._private.utils:get_num_cpus": [],
    "ray._private.utils:get_dashboard_dependency_error": [],
    "ray.actor:ActorHandle._get_local_state": ["self"],
    "ray.experimental.internal_kv:_internal_kv_put": ["key", "value", "overwrite"],
    "ray.experimental.internal_kv:_internal_kv_get": ["key"],
    "ray.experimental.internal_kv:_internal_kv_del": ["key"],
    "ray.serve.context:_get_global_client": ["raise_if_no_controller_running"],
    "ray.serve:delete": ["name", "_blocking"],
    "ray.serve._private.client:ServeControllerClient.get_serve_details": ["self"],
    "ray.serve._private.controller:ServeController.get_serve_status": ["self", "name"],
    "ray.serve._private.replica:start_asgi_http_server": ["app", "http_options", "event_loop"],
    "ray.serve._private.proxy_state:ProxyStateManager._get_target_nodes": ["self", "proxy_nodes"],
    "ray.serve._private.haproxy:HAProxyConfig.build_health_route_info": ["self", "backends"],
    "ray.serve._private.haproxy:BackendConfig": [
        "name",
        "path_prefix",
        "servers",
        "ingress_deployment_name",
        "protocol",
    ],
    "ray.serve._private.haproxy:ServerConfig": ["name", "host", "port"],
    "ray.serve._private.haproxy:HAProxyConfig": [
        "socket_path",
        "server_state_file",
        "http_options",
        "timeout_server_s",
    ],
}

# Ray's own code, and what it must still do for a replacement or an attribute of ours to take effect.
CALLERS = [
    ("ray._private.services:start_ray_process", "process = ConsolePopen("),
    ("ray._private.node:Node.start_head_processes", "self.start_api_server("),
    (
        "ray._private.services:start_raylet",
        "if ray._private.utils.get_dashboard_dependency_error() is not None:",
    ),
    ("ray._private.services:start_raylet", 'dashboard_agent_command.append("--minimal")'),
    # `private_node.make_folder` writes this file, without which Ray asks cloud metadata addresses.
    ("ray.dashboard.modules.usage_stats.usage_stats_head", '"~/ray_bootstrap_config.yaml"'),
    ("ray._private.node:Node.gcs_address", "return self._gcs_address"),
    ("ray._private.worker:init", "ray._private.utils.set_sigterm_handler(sigterm_handler)"),
    ("ray._private.worker:connect", "target=listen_error_messages,"),
    (
        "ray.serve._private.client:ServeControllerClient._wait_for_application_running",
        "time.sleep(CLIENT_POLLING_INTERVAL_S)",
    ),
    ("ray.serve._private.client:ServeControllerClient.__init__", "self._controller"),
    ("ray.serve._private.client:ServeControllerClient.http_config", "return self._http_config"),
    ("ray.serve._private.controller:ServeController.get_serve_status", ".to_proto().SerializeToString()"),
    ("ray.serve._private.deployment_state:ActorReplicaWrapper.start", '"namespace": SERVE_NAMESPACE'),
    ("ray.serve._private.proxy_state:ProxyStateManager.update", "= self._get_target_nodes(proxy_nodes)"),
    (
        "ray.serve._private.replica:Replica._maybe_start_direct_ingress_servers",
        "await start_asgi_http_server( self._direct_ingress_asgi, options, event_loop=",
    ),
    (
        "ray.serve._private.replica:Replica._maybe_start_direct_ingress_servers",
        "( self._direct_ingress_http_server_task, self._direct_ingress_http_server, )",
    ),
    ("ray.serve._private.replica:Replica._maybe_start_direct_ingress_servers", "except RuntimeError"),
    ("ray.serve._private.replica:Replica.__init__", "self._user_callable_wrapper = UserCallableWrapper("),
    ("ray.serve._private.replica:UserCallableWrapper.user_callable", "return self._callable"),
    ("ray.serve._private.http_util:ASGIAppReplicaWrapper.app", "return self._asgi_app"),
    ("ray.serve._private.replica:Replica.__init__", "self._metrics_manager ="),
    ("ray.serve._private.replica:Replica._direct_ingress_asgi", "root_path + self._route_prefix"),
    ("ray.serve._private.replica:Replica._direct_ingress_asgi", "self._deployment_id.name"),
    ("ray.serve._private.replica:Replica._direct_ingress_asgi", 'if route in ["/-/healthz",'),
    (
        "ray.serve._private.replica:ReplicaMetricsManager.get_num_ongoing_requests",
        "return self._num_ongoing_requests",
    ),
    ("ray.serve._private.haproxy:HAProxyApi.__init__", "self._initialize_directories_and_error_files()"),
    ("ray.serve._private.haproxy:HAProxyApi.start", "self._generate_config_file_internal()"),
    ("ray.serve._private.haproxy:HAProxyApi.reload", "self._generate_config_file_internal()"),
    ("ray.serve._private.haproxy:HAProxyApi._start_and_wait_for_haproxy", '"-f", self.config_file_path]'),
    ("ray.serve._private.haproxy", "metrics_auth_required = haproxy_metrics_auth_required()"),
    (
        "ray.serve._private.haproxy",
        "if metrics_auth_required: self._exporter_server = start_metrics_wsgi_server(",
    ),
    (
        "ray.serve._private.proxy_state:ProxyStateManager._start_proxies_if_needed",
        "self._start_fallback_proxy_if_needed(",
    ),
]


@pytest.mark.parametrize("path", CALLS)
def test_rays_function_takes_our_arguments(path):
    signature = inspect.signature(resolve_name(path))
    assert set(CALLS[path]) <= signature.parameters.keys()
    signature.bind(**dict.fromkeys(CALLS[path]))


@pytest.mark.parametrize(("path", "code"), CALLERS)
def test_ray_still_goes_through_what_we_rely_on(path, code):
    caller = resolve_name(path)
    assert code in " ".join(inspect.getsource(getattr(caller, "fget", caller)).split())


def test_ray_still_reads_each_variable_that_we_set(tmp_path):
    """Ray ignores a variable that it does not know."""
    variables = {*environment.DRIVER, *environment.FEW_CONNECTION_ATTEMPTS}
    variables.update(
        environment.private_cluster(tmp_path), environment.without_proxy(8000), environment.BEHIND_HAPROXY
    )
    unread = {name.removeprefix("RAY_").encode() for name in variables if name.startswith("RAY_")}
    folder = Path(resolve_name("ray:__file__")).parent
    sources = (file for part in ("_private", "_common", "serve") for file in (folder / part).rglob("*.py"))
    for file in (*sources, Path(resolve_name("ray._raylet:__file__"))):
        code = file.read_bytes()
        unread = {name for name in unread if name not in code}
    assert not unread


def test_ray_still_has_our_names_for_its_setup_hook_and_its_head():
    assert (
        resolve_name("ray._private.ray_constants:WORKER_PROCESS_SETUP_HOOK_ENV_VAR")
        == internals.SETUP_HOOK_VARIABLE
    )
    assert resolve_name("ray.serve._private.default_impl:HEAD_NODE_RESOURCE_NAME") == internals.HEAD_RESOURCE


def test_replacements_last_only_for_their_block():
    paths = [
        "ray._private.utils:set_sigterm_handler",
        "ray._private.worker:listen_error_messages",
        "ray.serve._private.client:CLIENT_POLLING_INTERVAL_S",
    ]
    originals = list(map(resolve_name, paths))
    with internals.unobtrusive_init(), internals.serve_polling_every(0.123):
        assert not set(originals) & set(map(resolve_name, paths))
    assert list(map(resolve_name, paths)) == originals


def test_an_actors_states_have_the_names_that_we_compare():
    def state(number):
        return internals.actor_state(SimpleNamespace(_get_local_state=lambda: number))

    assert [state(number) for number in (None, 2, 3, 4)] == ["UNKNOWN", "ALIVE", "RESTARTING", "DEAD"]


@pytest.mark.parametrize("status", ["NOT_STARTED", "RUNNING"])
def test_the_controllers_status_tells_a_deleted_application(monkeypatch, status):
    from ray.serve._private.application_state import ApplicationStatusInfo, StatusOverview
    from ray.serve.schema import ApplicationStatus

    answer = StatusOverview(ApplicationStatusInfo(ApplicationStatus(status))).to_proto().SerializeToString()
    monkeypatch.setattr("ray.get", lambda reference, timeout: reference)
    controller = SimpleNamespace(get_serve_status=SimpleNamespace(remote=lambda _: answer))
    assert internals.is_deployed(controller, "app", 1) == (status == "RUNNING")


def test_serves_details_name_each_replicas_actor():
    from ray.serve import schema

    assert "applications" in schema.ServeInstanceDetails.model_fields
    assert "deployments" in schema.ApplicationDetails.model_fields
    assert "replicas" in schema.DeploymentDetails.model_fields
    assert {"actor_name", "state"} <= schema.ReplicaDetails.model_fields.keys()


def private_uses(source):
    """Private paths anywhere; and in a module that uses Ray, private attributes and arguments that are not its own."""
    nodes = list(ast.walk(ast.parse(source)))
    paths = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths += [package + alias.name for alias in node.names]
    found = {path for path in paths if PRIVATE_PATH.match(path)}
    if any(re.match(r"ray\b|cluster\.ray_runtime", path) for path in paths):
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
        defined |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        names = {
            node.attr for node in attributes if ast.unparse(node.value) != "self" or node.attr not in defined
        }
        names |= {node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg}
        found |= {name for name in names - {"_replace", "_asdict", "_exit"} if re.match("_[a-z]", name)}
    return found


@pytest.mark.parametrize(
    "source",
    [
        "from ray._private.worker import global_worker",
        "from ray.serve.context import _get_global_client",
        "from ray.experimental import internal_kv",
        "from unittest.mock import patch",
        "resolve_name('ray.serve._private.client')",
        "import ray\nactor._get_local_state()",
        "from ray import serve\nserve.delete('app', _blocking=False)",
        "from ray.serve import Router\nclass Ours(Router):\n def name(self): return self._deployment_id",
    ],
)
def test_each_kind_of_private_use_is_noticed(source):
    assert private_uses(source)


def test_only_one_module_uses_rays_private_code():
    files = [file for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")]
    uses = {str(file.relative_to(ROOT)): found for file in files if (found := private_uses(file.read_text()))}
    assert not any("unittest" in use for use in uses.pop("cluster/ray_runtime/internals.py"))
    assert uses == {}
