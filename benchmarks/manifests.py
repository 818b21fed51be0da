"""The RayService of infra/kuberay/, on two nodes of this machine: its pods' variables and its Serve config."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import yaml

from benchmarks.processes import LOOPBACK, POLL_SECONDS, free_port, running
from benchmarks.search_api import Target, answers
from benchmarks.systems import Scopefuse, with_a_key
from cluster.ray_runtime import environment, private_node
from cluster.ray_runtime.connection import INSTALL_FOLDER
from cluster.ray_runtime.signals import sigterm_unwinds

SERVICE = yaml.safe_load((INSTALL_FOLDER / "infra/kuberay/rayservice.yaml").read_text())["spec"]
READY = "every replica runs"
# Of a private cluster's variables, those that keep it to itself and small. None of them tunes Serve.
CONFINING = (
    *("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"),
    *("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"),
    *("RAY_enable_worker_prestart", "RAY_prestart_worker_first_driver"),
)


class Manifests(Scopefuse):
    def __init__(self, name: str, replicas: Mapping[str, int] = {}, **settings: object) -> None:
        """`replicas` fixes the counts of those deployments. The store and the address are all else that changes."""
        super().__init__(name=name)
        self._replicas, self._settings = replicas, settings
        self.worker_url = ""
        """The other node's proxy, while it serves."""

    @contextmanager
    def serving(self, store: Path | str) -> Iterator[Target]:
        config, port, worker_port = yaml.safe_load(SERVICE["serveConfigV2"]), free_port(), free_port()
        config["http_options"] |= {"host": LOOPBACK, "port": port}
        arguments = config["applications"][0]["args"]
        arguments |= {"data": str(store), **self._settings}
        for name, count in self._replicas.items():
            arguments["replicas"][name] |= (
                {"count": count} if name == "keeper" else {"min": count, "max": count}
            )
        url, self.worker_url = f"http://{LOOPBACK}:{port}", f"http://{LOOPBACK}:{worker_port}"
        variables = os.environ | {"RAY_SERVE_WORKER_PROXY_HTTP_PORT": str(worker_port)}
        with NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.safe_dump(config, file)
            command = [sys.executable, "-m", __name__, file.name]
            with running(
                command, lambda output: READY in output and answers(url, "/health/ready"), variables
            ):
                yield Target(url, with_a_key(store, "--admin"))


def _pod(group: dict[str, Any]) -> tuple[dict[str, str], int]:
    """Its variables, and the CPUs of all the group's pods."""
    [container] = group["template"]["spec"]["containers"]
    cpus = group["rayStartParams"].get("num-cpus", container["resources"]["limits"]["cpu"])
    return {own["name"]: own["value"] for own in container["env"]}, int(cpus) * group.get("maxReplicas", 1)


def _run(config: str) -> None:
    """`serve run` hands Serve the config as KubeRay would, but needs no dashboard."""
    cluster, folder = SERVICE["rayClusterConfig"], private_node.make_folder()
    confining = {name: environment.private_cluster(folder)[name] for name in CONFINING}
    try:
        with sigterm_unwinds(), environment.applied(confining):
            joining: dict[str, str] = {}
            for variables, cpus in map(_pod, [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]):
                with environment.applied(variables):
                    joining = {"gcs_address": private_node.start(folder, num_cpus=cpus, **joining)}
            serve = [str(Path(sys.executable).with_name("serve")), "run", "--non-blocking", config]
            with environment.applied(variables | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}):
                subprocess.run([*serve, "--address", joining["gcs_address"]], check=True)
                _wait_until_running(joining["gcs_address"])
            signal.pause()
    finally:
        private_node.stop(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _wait_until_running(address: str) -> None:
    import ray
    from ray import serve

    ray.init(address, log_to_driver=False)
    while not (
        applications := [
            own for own in serve.status().applications.values() if own.status in ("RUNNING", "DEPLOY_FAILED")
        ]
    ):
        time.sleep(POLL_SECONDS)
    ray.shutdown()
    if applications[0].status != "RUNNING":
        sys.exit(str(applications[0]))
    print(READY, flush=True)


if __name__ == "__main__":
    _run(sys.argv[1])
